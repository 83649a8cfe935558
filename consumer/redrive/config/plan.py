"""Turns a config into the core's plan."""

from redrive.config.model import Config, names_of
from redrive.core.plan import Plan, Policy


def plan_of(config: Config) -> Plan:
    return Plan(
        names_of(config),
        policies=(
            Policy("default", config.ladder(), config.concurrency, config.rate_limit, config.breakers()),
        ),
        ordering=config.ordering,
        buffer_records=config.buffer.records,
        buffer_bytes=config.buffer.bytes,
        dlq_rate_limit=config.dlq.rate_limit,
        lease=config.idempotency.lease if config.idempotency else None,
        identity=config.idempotency.key if config.idempotency else None,
    )
