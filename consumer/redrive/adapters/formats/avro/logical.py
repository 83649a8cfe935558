"""Converts between Avro's logical types and Python's dates, times, decimals and UUIDs."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from redrive.adapters.formats.typed_fields import OutOfRange

_UNITS = {"millis": timedelta(milliseconds=1), "micros": timedelta(microseconds=1)}
_EPOCH = datetime(1970, 1, 1)
_DAY = timedelta(days=1)
_DURATION = struct.Struct("<III")
_DURATION_PARTS = ("months", "days", "milliseconds")
_EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
# Converting a decimal takes quadratic time, so its length is limited.
_MAX_DECIMAL_BYTES = 1024
_MAX_DECIMAL_DIGITS = 2464


@dataclass(frozen=True)
class Logical:
    """A logical type. Both functions raise a ValueError whose text continues the name of the field."""

    python_type: type
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]
    """Takes a Python value or its JSON form, and returns the value of the underlying Avro type."""


def logical_type(schema: dict[str, Any]) -> Logical | None:
    """Return the schema's logical type. One that is unknown or invalid is ignored, as Avro specifies."""
    name, kind = str(schema.get("logicalType")), schema["type"]
    unit = _UNITS.get(name.rpartition("-")[2], _DAY)
    match name, kind:
        case "decimal", "bytes" | "fixed":
            return _decimal(schema)
        case "uuid", "string":
            return Logical(UUID, _read_uuid, lambda value: str(value) if isinstance(value, UUID) else value)
        case "uuid", "fixed" if schema.get("size") == 16:
            return Logical(UUID, lambda data: UUID(bytes=data), _write_fixed_uuid)
        case "duration", "fixed" if schema.get("size") == _DURATION.size:
            return Logical(timedelta, _read_duration, _write_duration)
        case "date", "int":
            return _count(
                date, lambda days: _EPOCH.date() + days * _DAY, lambda day: day - _EPOCH.date(), unit
            )
        case ("time-millis", "int") | ("time-micros", "long"):
            return _count(time, partial(_read_time, unit), _since_midnight, unit)
        case "timestamp-millis" | "timestamp-micros", "long":
            epoch = _EPOCH.replace(tzinfo=UTC)
            return _count(
                datetime, lambda n: epoch + n * unit, lambda at: at.astimezone(UTC) - epoch, unit, True
            )
        case "local-timestamp-millis" | "local-timestamp-micros", "long":
            return _count(datetime, lambda n: _EPOCH + n * unit, lambda at: at - _EPOCH, unit)
    return None


def _count(
    python_type: type,
    from_number: Callable[[int], Any],
    elapsed: Callable[[Any], timedelta],
    unit: timedelta,
    has_zone: bool = False,
) -> Logical:
    """Build a logical type that is stored as a count of days, milliseconds or microseconds."""

    def read(number: int) -> Any:
        try:
            return from_number(number)
        except OverflowError:
            return OutOfRange(number)

    def write(value: Any) -> Any:
        if isinstance(value, int):
            return value
        try:
            parsed: Any = msgspec.convert(value, python_type)
        except msgspec.ValidationError:
            raise ValueError(f"is not of the type {python_type.__name__}") from None
        zone = getattr(parsed, "tzinfo", None)
        if zone and not has_zone:
            raise ValueError("has a time zone, which its type cannot store")
        count, rest = divmod(elapsed(parsed), unit)
        if isinstance(value, str) and has_zone and not zone:
            raise ValueError("has no time zone: end it with Z or an offset")
        if isinstance(value, str) and (rest or re.search(r"\.\d{6}0*[1-9]", value)):
            raise ValueError("has a finer fraction of a second than its type can store")
        return count

    return Logical(python_type, read, write)


def _read_time(unit: timedelta, count: int) -> time:
    if not timedelta() <= count * unit < _DAY:
        raise OverflowError
    return (_EPOCH + count * unit).time()


def _since_midnight(value: time) -> timedelta:
    return datetime.combine(_EPOCH, value) - _EPOCH


def _read_uuid(text: str) -> UUID | str:
    try:
        return UUID(text)
    except ValueError:
        return text


def _write_fixed_uuid(value: Any) -> bytes:
    try:
        return value if isinstance(value, bytes) else UUID(str(value)).bytes
    except ValueError:
        raise ValueError("is not of the type UUID") from None


def _read_duration(data: bytes) -> timedelta | dict[str, int]:
    months, days, milliseconds = parts = _DURATION.unpack(data)
    # A month has no fixed length, so a timedelta cannot hold one.
    if months or days > timedelta.max.days - 50:
        return dict(zip(_DURATION_PARTS, parts, strict=True))
    return timedelta(days=days, milliseconds=milliseconds)


def _write_duration(value: Any) -> bytes:
    try:
        if isinstance(value, dict) and value.keys() == set(_DURATION_PARTS):
            return _DURATION.pack(*(value[part] for part in _DURATION_PARTS))
        length = msgspec.convert(value, timedelta)
        milliseconds, rest = divmod(length % _DAY, _UNITS["millis"])
        if not rest:
            return _DURATION.pack(0, length.days, milliseconds)
    except (msgspec.ValidationError, struct.error):
        if isinstance(value, bytes):
            return value
    raise ValueError("is not a duration of whole milliseconds")


def _decimal(schema: dict[str, Any]) -> Logical | None:
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    size = schema.get("size") if schema["type"] == "fixed" else None
    if type(precision) is not int or type(scale) is not int or not 0 <= scale <= precision < 2**31:
        return None
    if not precision or (isinstance(size, int) and precision > math.log10(2) * (8 * size - 1)):
        return None

    def read(data: bytes) -> Decimal:
        if len(data) > _MAX_DECIMAL_BYTES:
            raise ValueError("is a decimal of more than 1 KiB")
        return Decimal(int.from_bytes(data, signed=True)).scaleb(-scale, _EXACT)

    def write(value: Any) -> bytes:
        try:
            scaled = Decimal(str(value)).scaleb(scale, _EXACT)
        except ArithmeticError:
            scaled = Decimal("NaN")
        if not scaled.is_finite():
            raise ValueError("is not of the type decimal")
        if scaled and scaled.adjusted() >= min(precision, _MAX_DECIMAL_DIGITS):
            raise ValueError(f"has more than {precision - scale} digits before the point")
        if scaled != scaled.to_integral_value():
            raise ValueError(f"has more than {scale} digits after the point")
        number = int(scaled)
        return number.to_bytes(size or max(number, ~number).bit_length() // 8 + 1, signed=True)

    return Logical(Decimal, read, write)
