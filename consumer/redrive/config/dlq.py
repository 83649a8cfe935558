"""The `dlq:` section."""

from redrive.config.section import Section
from redrive.config.values import Code, Matches, Period, Rate, TopicName
from redrive.core.model.plan import OnExhausted


class DlqSettings(Section):
    topic: TopicName | None = None
    retention: Period = 14 * 86_400
    rate_limit: Rate | None = None
    always_save: Matches = ()
    never_save: Matches = ()
    save_if: Code | None = None
    on_exhausted: OnExhausted = OnExhausted.DLQ
