"""The DLQ rules. In any doubt, the answer is to save."""

from redrive.core.model.dead_letter import DeadLetter
from redrive.core.model.envelope import Envelope
from redrive.core.model.hooks import Hooks
from redrive.core.model.ladder import Reason
from redrive.core.model.plan import DlqRules, OnExhausted
from redrive.core.model.record import Record


def dropping_rule(record: Record, envelope: Envelope, rules: DlqRules, hooks: Hooks) -> str | None:
    """The name of the rule that drops this dead letter, or `None` to save it. The caller catches errors."""
    topic, decode = envelope.origin.topic, hooks.payloads[envelope.handler].plain
    if any(match.holds(record, topic, decode) for match in rules.always_save):
        return None
    if any(match.holds(record, topic, decode) for match in rules.never_save):
        return "never_save"
    if hooks.save_if and (verdict := hooks.save_if(DeadLetter(record, envelope, decode))) is not None:
        return None if verdict else "save_if"
    gave_up = envelope.reason in (Reason.EXHAUSTED, Reason.EXPIRED)
    return "on_exhausted" if gave_up and rules.on_exhausted is not OnExhausted.DLQ else None
