"""`stats` takes short cuts for the usual header block. These must never change a result."""

import random
from collections import Counter
from hashlib import blake2b

from redrive import Category, DeadLetters
from redrive.core.classify import fingerprint
from redrive.core.model.dead_letter import unwrap
from redrive.ops.base.context import OpsContext
from redrive.ops.replay.options import Destination, ReplayRecordBuilder
from redrive.ops.selection import stats as stats_module
from redrive.ops.selection.stats import stats_of
from tests.support.letters import letter, prepare

DAMAGE = [None, b"", b"0", b"007", b"-1", b"1 2", b"\xff1", b"9" * 19, b"0" * 13, b"9" * 13, b"x" * 3000]
AT = b'{"at":1700000000000}'
HISTORIES = [b"[%s]" % b",".join([AT] * count) for count in (1, 19, 20, 25)] + [
    b'[{"at": 1700000000000}]',
    b'[{"at":1700000000000,"message":"order 1 failed"}]',
]
OWN_HEADERS = [[], [], [("trace", b"1"), ("trace", None)], [("redrive-reason", b"expired")]]


def varied_letter(kafka, number, rng):
    """Returns a dead letter that may be damaged, another group's or another system's."""
    message = rng.choice([f"order {number} failed", f"{'a' * 90}{number % 7}", "", f"é{number}\n{number}"])
    record = letter(
        kafka,
        number,
        key=str(number),
        group=rng.choice([None] * 9 + ["other"]),
        handler=rng.choice(["default", "second"]),
        category=rng.choice([Category.TRANSIENT, Category.POISON]),
        message=message,
        age=rng.uniform(0, 1000),
    )
    block = dict(record["headers"])
    name, chance = rng.choice([*block, "redrive-release", "redrive-overflow"]), rng.random()
    if chance < 0.35:
        block[name] = rng.choice(DAMAGE)
    elif chance < 0.45:
        block.pop(name, None)
    elif chance < 0.6:
        block["redrive-history"] = rng.choice(HISTORIES)
    elif chance < 0.65:
        block = {"kafka_dlt-exception-fqcn": b"java.io.IOException"}
    return record | {"headers": [*rng.choice(OWN_HEADERS), *block.items()], "partition": 0}


def test_stats_and_replay_give_what_whole_dead_letters_would(kafka, monkeypatch):
    prepare(kafka)
    rng = random.Random(21)
    kafka.send_all([varied_letter(kafka, number, rng) for number in range(3000)], kafka.dlq)
    with DeadLetters(kafka.config(), dlq_topic=kafka.dlq) as letters:
        letters.discard(limit=100)
        for filters in [{}, {"status": "all"}, {"category": "poison"}, {"until": "2100-01-01", "limit": 900}]:
            assert letters.stats(**filters) == stats_of(map(unwrap, letters.list(**filters)))
        monkeypatch.setattr(stats_module, "_MAX_SIGNATURES", 20)
        monkeypatch.setattr(stats_module, "MAX_CAUSES", 10)
        assert letters.stats().by_error == stats_of(map(unwrap, letters.list())).by_error

        pending = list(map(unwrap, letters.list()))
        outcome = letters.replay(to_handler="default", check_superseded=False)

    written = kafka.read(kafka.waiting, outcome.done)
    now = (int(written[0]["replayed-at"]) + 0.5) / 1000
    context = OpsContext(kafka.config(), kafka.dlq, None)
    builder = ReplayRecordBuilder(context, Destination(handler="default"), now, max_replays=3)
    allowed = [each for each in pending if not builder.hold_back_reason(each)]
    assert (outcome.preview, outcome.held_back) == (stats_of(allowed), len(pending) - len(allowed))

    def contents(records):
        return Counter((each.key, each.value, tuple(each.headers)) for each in records)

    assert contents(written) == contents(map(builder.build, allowed))


def test_the_cache_of_causes_changes_no_cause():
    rng = random.Random(21)
    parts = ["a" * 40, "deadbeef", "7", "42", " ", "-", ".", "٣", "\ud800", "\n"]
    for _ in range(3000):
        message = "".join(rng.choices(parts, k=rng.randrange(12)))
        text = fingerprint._VARIABLE.sub("*", message.partition("\n")[0][:300])
        pattern = f"E1: {text}" if text else "E1"
        digest = blake2b(pattern.encode(errors="replace"), digest_size=4).hexdigest()
        assert fingerprint.cause_of("E1", message) == (digest, pattern)
