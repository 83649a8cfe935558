"""Draws random Avro types, each with a later version of itself and a way to draw values."""

import math
import struct
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple
from uuid import UUID

FLOATS = [0.0, -0.0, 1.5, 2.0**-149, 3.4028234663852886e38, float("inf"), float("-inf")]
DOUBLES = [*FLOATS, 0.1, 5e-324, 1.7976931348623157e308]
TEXTS = ["", "a", "NaN", "abcd", "é\0\n", "\U0001f600", "x" * 300, "2024-01-01", str(UUID(int=7))]
MILLIS_1_TO_9999 = (-62135596800000, 253402300799999)


class Kind(NamedTuple):
    name: str
    """The name of its branch in a union."""
    schema: Any
    later: Any
    draw: Callable[[], tuple[Any, Any]]
    """Returns a value in Avro's JSON encoding, and the Python value that a handler must get."""


class RandomTypes:
    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def any(self, depth=3, in_union=False):
        makers = [
            self.primitive,
            self.primitive,
            self.moment,
            self.decimal,
            self.enum,
            self.uuid,
            self.duration,
        ]
        makers += [self.record, self.record, self.array, self.map] * depth
        makers += [self.union] * 3 * depth * (not in_union)
        return self.rng.choice(makers)(depth - 1)

    def whole(self, bits, *edges):
        limit = 1 << (bits - 1)
        near = [edge + step for edge in edges for step in (-1, 0, 1)]
        size = 1 << self.rng.randrange(bits)
        return self.rng.choice([-limit, limit - 1, 0, -1, *near, *[self.rng.randrange(-size, size)] * 4])

    def primitive(self, _):
        rng = self.rng
        name, later, draw = rng.choice(
            [
                ("null", "null", lambda: None),
                ("boolean", "boolean", lambda: rng.random() < 0.5),
                ("int", rng.choice(["int", "long", "double"]), lambda: self.whole(32)),
                ("long", rng.choice(["long", "double"]), lambda: self.whole(64)),
                ("float", rng.choice(["float", "double"]), lambda: rng.choice(FLOATS)),
                ("double", "double", lambda: rng.choice(DOUBLES)),
                ("string", rng.choice(["string", "bytes"]), lambda: rng.choice(TEXTS)),
                ("bytes", "bytes", lambda: rng.randbytes(rng.randrange(5))),
            ]
        )
        return Kind(name, name, later, lambda: (as_json(value := draw()), value))

    def moment(self, _):
        low, high = MILLIS_1_TO_9999
        epoch, utc = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
        logical, name, first, last, convert = self.rng.choice(
            [
                ("date", "int", -719162, 2932896, lambda n: date.fromordinal(n + 719163)),
                ("time-millis", "int", 0, 86399999, lambda n: time_of_day(n * 1000)),
                ("time-micros", "long", 0, 86399999999, time_of_day),
                ("timestamp-millis", "long", low, high, lambda n: utc + timedelta(milliseconds=n)),
                (
                    "timestamp-micros",
                    "long",
                    low * 1000,
                    high * 1000 + 999,
                    lambda n: utc + timedelta(0, 0, n),
                ),
                ("local-timestamp-millis", "long", low, high, lambda n: epoch + timedelta(milliseconds=n)),
                ("timestamp-nanos", "long", 0, 0, int),
            ]
        )

        def draw():
            number = self.whole(32 if name == "int" else 64, first, last)
            return number, convert(number) if first <= number <= last else number

        schema = {"type": name, "logicalType": logical}
        return Kind(name, schema, schema, draw)

    def decimal(self, _):
        precision = self.rng.choice([1, 9, 38, 76])
        scale = self.rng.randrange(precision + 1)
        schema = {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
        if is_fixed := self.rng.random() < 0.5:
            schema |= {"type": "fixed", "name": f"F{next(self.numbers)}", "size": 32}

        def draw():
            most = 10**precision - 1
            number = self.rng.choice([most, -most, 0, self.rng.randint(-most, most)])
            data = number.to_bytes(32, signed=True)
            while not is_fixed and len(data) > 1 and int.from_bytes(data[1:], signed=True) == number:
                data = data[1:]
            return as_json(data), Decimal(f"{number}E-{scale}")

        return Kind(schema.get("name", "bytes"), schema, schema, draw)

    def uuid(self, _):
        schema, value = {"type": "string", "logicalType": "uuid"}, UUID(int=self.rng.getrandbits(128))
        if self.rng.random() < 0.5:
            schema |= {"type": "fixed", "name": f"U{next(self.numbers)}", "size": 16}
            return Kind(schema["name"], schema, schema, lambda: (as_json(value.bytes), value))
        return Kind("string", schema, schema, lambda: self.rng.choice([(str(value), value), ("", "")]))

    def duration(self, _):
        schema = {"type": "fixed", "name": f"D{next(self.numbers)}", "size": 12, "logicalType": "duration"}
        most = 2**32 - 1
        values = [
            ((0, 3, 5), timedelta(days=3, milliseconds=5)),
            ((1, 2, 3), {"months": 1, "days": 2, "milliseconds": 3}),
            ((0, most, most), {"months": 0, "days": most, "milliseconds": most}),
        ]
        pairs = [(as_json(struct.pack("<III", *parts)), value) for parts, value in values]
        return Kind(schema["name"], schema, schema, lambda: self.rng.choice(pairs))

    def enum(self, _):
        schema = {"type": "enum", "name": f"E{next(self.numbers)}", "symbols": ["a", "B", "C"]}
        later = schema | {"symbols": ["OTHER", "C", "a"], "default": "OTHER"}
        return Kind(schema["name"], schema, later, lambda: (self.rng.choice(schema["symbols"]),) * 2)

    def array(self, depth):
        item = self.any(depth)

        def draw():
            pairs = [item.draw() for _ in range(self.rng.randrange(4))]
            return [given for given, _ in pairs], [value for _, value in pairs]

        return Kind("array", *({"type": "array", "items": each} for each in (item.schema, item.later)), draw)

    def map(self, depth):
        item = self.any(depth)
        schemas = ({"type": "map", "values": each} for each in (item.schema, item.later))
        return Kind("map", *schemas, lambda: members(dict.fromkeys(self.rng.sample(TEXTS, 2), item)))

    def record(self, depth):
        name = f"R{next(self.numbers)}"
        kinds = {field: self.any(depth) for field in "abcd"[: self.rng.randrange(5)]}
        fields = [{"name": field, "type": kind.schema} for field, kind in kinds.items()]
        later = [{"name": field, "type": kind.later} for field, kind in kinds.items() if field != "b"]
        later.append({"name": "added", "type": {"type": "int", "logicalType": "date"}, "default": 1})
        later.append({"name": "raw", "type": ["bytes", "null"], "default": "\xff"})
        later.append({"name": "ratio", "type": "double", "default": "1.5"})
        self.rng.shuffle(later)
        schemas = ({"type": "record", "name": name, "fields": each} for each in (fields, later))
        return Kind(name, *schemas, lambda: members(kinds))

    def union(self, depth):
        kinds = list(
            {kind.name: kind for kind in (self.any(depth, in_union=True) for _ in range(4))}.values()
        )

        def draw():
            kind = self.rng.choice(kinds)
            given, value = kind.draw()
            return None if kind.name == "null" else {kind.name: given}, value

        later = [kind.schema if isinstance(kind.schema, str) else kind.later for kind in reversed(kinds)]
        return Kind("union", [kind.schema for kind in kinds], later, draw)


def members(kinds):
    pairs = {name: kind.draw() for name, kind in kinds.items()}
    return tuple({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))


def as_json(value):
    if isinstance(value, float) and math.isinf(value):
        return 10**400 if value > 0 else -(10**400)  # Java's JSON decoder has no word for infinity.
    return value.decode("latin-1") if isinstance(value, bytes) else value


def time_of_day(micros):
    seconds, rest = divmod(micros, 10**6)
    return time(seconds // 3600, seconds // 60 % 60, seconds % 60, rest)
