"""The topics that a service needs: which are missing, and which would lose records."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from redrive.adapters.kafka.admin.cluster import Cluster, Topic
from redrive.adapters.kafka.errors import TIMEOUT
from redrive.config.model import Config
from redrive.config.plan import plan_of
from redrive.core.model.errors import RedriveError
from redrive.core.model.plan import ledger_of
from redrive.core.util.units import format_duration

# The header block is at most 16 KiB. As much again allows for framing, and for compression that grows data.
_HEADROOM = 32 << 10
_KAFKAS_LIMIT = 1_048_588


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    replicas: int
    retention: float
    max_bytes: int
    least_retention: float
    min_in_sync: str | None
    existing: Mapping[str, str] | None
    """The topic's present settings, or `None` if it is missing."""
    is_ledger: bool = False

    @property
    def exists(self) -> bool:
        return self.existing is not None

    @property
    def settings(self) -> dict[str, str]:
        settings = {
            "cleanup.policy": "delete",
            "retention.ms": "-1" if self.retention == math.inf else str(int(self.retention * 1000)),
            "retention.bytes": "-1",
            "max.message.bytes": str(self.max_bytes),
            "compression.type": "producer",
        }
        return settings | ({"min.insync.replicas": self.min_in_sync} if self.min_in_sync else {})

    def risks(self) -> Iterator[str]:
        existing = self.existing or {}
        if "compact" in existing.get("cleanup.policy", ""):
            yield f"{self.name} is compacted, so a key keeps only one record. Set cleanup.policy=delete."
        if 0 <= (kept := int(existing.get("retention.ms", -1)) / 1000) < self.least_retention:
            cure = f"Set retention.ms={self.settings['retention.ms']}."
            needed = "for ever" if self.least_retention == math.inf else format_duration(self.least_retention)
            yield f"{self.name} keeps records for {format_duration(kept)}, and they may need {needed}. {cure}"
        if int(existing.get("retention.bytes", -1)) >= 0:
            yield f"{self.name} deletes records by size, finished or not. Set retention.bytes=-1."
        if int(existing.get("max.message.bytes", self.max_bytes)) < self.max_bytes - _HEADROOM // 2:
            cure = f"Set max.message.bytes={self.max_bytes}."
            yield f"{self.name} cannot hold the source's largest record with its header block. {cure}"


def topic_specs(cluster: Cluster, config: Config) -> list[TopicSpec]:
    plan = plan_of(config)
    names = plan.names
    own = list(dict.fromkeys(topic for source in names.sources for topic in names.own_topics(source)))
    topics = cluster.topics([*names.sources, *own, *map(ledger_of, names.dlqs())])
    if missing := [source for source in names.sources if source not in topics]:
        cure = "Check the name, or create it: Redrive creates only its own topics."
        raise RedriveError(
            f"The topic {', '.join(missing)} does not exist at {cluster.clients.address}. {cure}"
        )
    settings = cluster.settings(topics)
    longest_wait = max(policy.ladder.longest_wait() for policy in plan.policies)

    def spec(name: str, sources: list[Topic]) -> TopicSpec:
        widest = max(sources, key=lambda source: source.replicas)
        largest = max(
            int(settings[source.name].get("max.message.bytes", _KAFKAS_LIMIT)) for source in sources
        )
        return TopicSpec(
            name,
            partitions=max(source.partitions for source in sources),
            replicas=widest.replicas,
            retention=config.dlq.retention,
            max_bytes=min(largest + _HEADROOM, 2**31 - 1),
            least_retention=config.dlq.retention if name in names.dlqs() else longest_wait,
            min_in_sync=settings[widest.name].get("min.insync.replicas"),
            existing=settings.get(name),
        )

    specs = {
        name: spec(name, [topics[s] for s in names.sources if name in names.own_topics(s)]) for name in own
    }
    ledgers = [
        ledger_spec(
            dlq, specs[dlq].replicas, specs[dlq].existing or specs[dlq].settings, settings.get(ledger_of(dlq))
        )
        for dlq in names.dlqs()
    ]
    return [*specs.values(), *ledgers]


def ledger_spec(
    dlq: str, replicas: int, settings: Mapping[str, str], existing: Mapping[str, str] | None
) -> TopicSpec:
    """`settings` are the DLQ's. A mark that expired before its dead letter would make it pending again."""
    milliseconds = int(settings.get("retention.ms", -1))
    kept = math.inf if milliseconds < 0 else milliseconds / 1000
    # Kafka deletes whole segments, so a dead letter can outstay its retention by a segment's age.
    retention = 2 * (kept + int(settings.get("segment.ms", 7 * 86_400_000)) / 1000)
    in_sync = settings.get("min.insync.replicas")
    return TopicSpec(
        ledger_of(dlq), 1, replicas, retention, _KAFKAS_LIMIT, kept, in_sync, existing, is_ledger=True
    )


def require_lasting(specs: list[TopicSpec]) -> None:
    if risks := [risk for spec in specs if spec.is_ledger for risk in spec.risks()]:
        raise RedriveError(
            f"A ledger must outlast its DLQ, or what was replayed is pending again. {risks[0]}"
        )


def create_missing(cluster: Cluster, specs: list[TopicSpec]) -> list[str]:
    """Existing topics are left as they are: other groups may share them."""
    missing = [spec for spec in specs if not spec.exists]
    for spec in missing:
        cluster.create(spec.name, spec.partitions, spec.replicas, spec.settings)
    names = [spec.name for spec in missing]
    # Brokers learn of a topic a moment after the controller has made it.
    deadline = time.monotonic() + TIMEOUT
    while len(cluster.topics(names)) < len(names) and time.monotonic() < deadline:
        time.sleep(0.05)
    return names


def require_present(specs: list[TopicSpec]) -> None:
    if missing := [spec.name for spec in specs if not spec.exists]:
        cure = "Run `redrive topics apply`, or create them as `redrive topics plan` shows."
        raise RedriveError(
            f"create_topics is false, and these topics are missing: {', '.join(missing)}. {cure}"
        )
