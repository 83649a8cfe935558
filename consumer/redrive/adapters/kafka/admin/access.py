"""The ACLs that a service needs."""

from typing import NamedTuple

from redrive.config.model import Config, names_of
from redrive.core.model.plan import ledger_of


class Grant(NamedTuple):
    resource: str
    name: str
    operations: list[str]


def access(config: Config) -> list[Grant]:
    """Kafka lets Read and Write imply Describe. Only `dlq purge` needs Delete."""
    names = names_of(config)
    own = ["Read", "Write", "DescribeConfigs", *(["Create"] if config.create_topics else [])]
    topics = dict.fromkeys(topic for source in names.sources for topic in names.own_topics(source))
    return [
        *(Grant("topic", source, ["Read", "DescribeConfigs"]) for source in names.sources),
        *(Grant("topic", topic, [*own, "Delete"] if topic in names.dlqs() else own) for topic in topics),
        *(Grant("topic", ledger_of(dlq), own) for dlq in names.dlqs()),
        *(Grant("group", names.stage_group(level), ["Read"]) for level in range(len(names.stages))),
        Grant("group", names.replay_group, ["Read"]),
    ]
