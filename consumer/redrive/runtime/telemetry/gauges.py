"""Reads the gauges off the engine. Nothing is kept between scrapes, so no series can go stale."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from redrive.core.buffer.partition import OVERDUE_AFTER, Partition
from redrive.core.engine import Engine
from redrive.core.model.plan import MAIN, Names
from redrive.runtime.telemetry.kafka_stats import KafkaStats

_PLACE = ["topic", "stage"]
_GAUGES = {
    "lag_records": ("Records that are unfinished or unread.", _PLACE),
    "waiting_records": ("Records that wait for their time.", _PLACE),
    "due_records": ("Records that could run now.", _PLACE),
    "overdue_records": ("Unfinished retries that are late.", _PLACE),
    "oldest_unfinished_seconds": ("The age of the oldest unfinished record.", _PLACE),
    "retention_used_ratio": ("That age over the topic's retention.", _PLACE),
    "buffer_saturation_ratio": ("The fullest partition's use of its share.", ["stage"]),
    "stage_running": ("Whether this process runs the stage.", ["stage"]),
    "stage_partitions": ("Partitions owned.", ["stage"]),
    "breaker_state": ("0 closed, 1 open, 2 probing.", ["handler", "stage"]),
    "redis_up": ("Whether Redis serves requests.", []),
    "registry_up": ("Whether the schema registry serves requests.", []),
    "dlq_pending_records": ("Pending dead letters.", ["topic"]),
    "dlq_oldest_pending_seconds": ("The age of the oldest pending dead letter.", ["topic"]),
}
_BREAKER_STATES = {"closed": 0, "open": 1, "half-open": 2}

_Reading = tuple[str, tuple[str, ...], float]


def gauges(
    engine: Engine,
    names: Names,
    levels: list[int],
    stats: KafkaStats,
    up: Mapping[str, bool | None],
    now: float,
) -> Iterator[Metric]:
    families = {
        name: GaugeMetricFamily(f"redrive_{name}", help, labels=["group", *labels])
        for name, (help, labels) in _GAUGES.items()
    }
    readings: list[_Reading] = [(name, (), state) for name, state in up.items() if state is not None]
    readings += [*_stages(engine, names, levels), *_topics(engine, names, stats, now), *_dlqs(stats, now)]
    for name, labels, value in readings:
        families[name].add_metric([names.group, *labels], value)
    return iter(families.values())


def _stages(engine: Engine, names: Names, levels: list[int]) -> Iterator[_Reading]:
    for stage, name in zip(engine.stages, names.stages, strict=True):
        yield "stage_running", (name,), stage.level in levels
        yield "stage_partitions", (name,), len(stage.partitions)
        yield "buffer_saturation_ratio", (name,), stage.saturation
    for handler, desk in engine.desks.items():
        for level, breaker in desk.breakers.items():
            yield "breaker_state", (handler, names.stages[level]), _BREAKER_STATES[breaker.state]


def _topics(engine: Engine, names: Names, stats: KafkaStats, now: float) -> Iterator[_Reading]:
    owned: dict[tuple[str, str], list[Partition]] = defaultdict(list)
    for stage in engine.stages:
        for id, partition in stage.partitions.items():
            owned[id.topic, names.stages[id.level]].append(partition)
    for labels, partitions in owned.items():
        lag = waiting = overdue = 0
        for partition in partitions:
            unread = max(stats.ends.get(partition.id[1:], 0) - partition.progress.position, 0)
            lag += len(partition.progress.unfinished) + partition.stow.count + unread
            waiting += (
                partition.held + partition.stow.count
                if partition.id.level == MAIN
                else len(partition.waiting) + unread
            )
            overdue += (
                partition.progress.due_before(int((now - OVERDUE_AFTER) * 1000)) if partition.id.level else 0
            )
        age = max(now - min(each.progress.oldest or now * 1000 for each in partitions) / 1000, 0)
        yield "lag_records", labels, lag
        yield "waiting_records", labels, min(waiting, lag)
        yield "due_records", labels, max(lag - waiting, 0)
        yield "overdue_records", labels, overdue
        yield "oldest_unfinished_seconds", labels, round(age, 3)
        yield "retention_used_ratio", labels, round(age, 3) / stats.retentions.get(labels[0], float("inf"))


def _dlqs(stats: KafkaStats, now: float) -> Iterator[_Reading]:
    for topic, (count, oldest) in stats.pending.items():
        age = max(now - oldest / 1000, 0) if oldest else 0
        yield "dlq_pending_records", (topic,), count
        yield "dlq_oldest_pending_seconds", (topic,), age
        yield "retention_used_ratio", (topic, "dlq"), age / stats.retentions.get(topic, float("inf"))
