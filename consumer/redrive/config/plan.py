"""Turns a config into the core's plan."""

from collections.abc import Iterator

from redrive.config.handlers import HandlerSettings
from redrive.config.model import Config, handlers_of, names_of
from redrive.core.model.plan import Batch, DlqRules, Plan, Policy, fallback_name


def plan_of(config: Config) -> Plan:
    # Commands that run nothing need no handler, but do need its ladder.
    handlers = handlers_of(config) or {"default": HandlerSettings(call=print).over(config)}
    dlq = config.dlq
    return Plan(
        names_of(config),
        policies=tuple(_policy(name, settings) for name, settings in handlers.items()),
        ordering=config.ordering,
        buffer_records=config.buffer.records,
        buffer_bytes=config.buffer.bytes,
        dlq=DlqRules(dlq.always_save, dlq.never_save, dlq.on_exhausted, dlq.rate_limit),
        lease=config.idempotency.lease if config.idempotency else None,
        identity=config.idempotency.key if config.idempotency else None,
    )


def _policy(name: str, settings: HandlerSettings) -> Policy:
    return Policy(
        name,
        settings.ladder(),
        settings.concurrency,
        rate_limit=settings.rate_limit,
        breakers=settings.breakers(),
        batch=Batch(settings.batch.size, settings.batch.wait) if settings.batch else None,
        when=settings.when,
        aliases=tuple(settings.aliases),
        fallbacks=tuple(_fallbacks(name, settings)),
    )


def _fallbacks(name: str, settings: HandlerSettings) -> Iterator[Policy]:
    never_again = settings.model_copy(update={"max_retries": 0}).ladder()
    for depth in range(1, len(list(settings.chain()))):
        yield Policy(fallback_name(name, depth), never_again, settings.concurrency, fallback_for=name)
