"""Defines the `dlq:` section of the config."""

from redrive.config.section import Section
from redrive.config.values import Code, Matches, PositiveDuration, Rate, TopicName
from redrive.core.model.plan import OnExhausted


class DlqSettings(Section):
    """Says where dead letters go, how long they are kept, and which failures are saved."""

    topic: TopicName | None = None
    retention: PositiveDuration = 14 * 86_400
    rate_limit: Rate | None = None
    always_save: Matches = ()
    never_save: Matches = ()
    save_if: Code | None = None
    on_exhausted: OnExhausted = OnExhausted.DLQ
