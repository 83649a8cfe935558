"""Describes a service's status in sentences, for both `redrive status` and the console."""

from collections import defaultdict
from collections.abc import Iterator

from redrive.core.model.snapshot import HoldCause
from redrive.core.util.text import format_count
from redrive.core.util.units import format_relative
from redrive.ops.status.ladder import LadderStatus

_CAUSES: dict[str, str] = {
    HoldCause.PAUSE: "is paused",
    HoldCause.BREAKER: "is held by its breaker",
    HoldCause.SHARED_LIMIT: "is held by the shared rate limit",
}


def hold_sentences(status: LadderStatus, only: HoldCause | None = None) -> Iterator[str]:
    """Yield a sentence for each handler that is held, or one that says that nothing is.

    With `only`, yield just the sentences about holds of that cause, on stages that have records to hold.
    """
    stages = defaultdict[tuple[str, str], dict[str, int]](dict)
    for stage in status.stages:
        for hold in stage.holds:
            if only is None or (only == hold.cause and stage.lag):
                stages[hold.handler, hold.cause][stage.stage] = hold.replicas
    for (handler, cause), replicas in stages.items():
        where = "every stage" if len(replicas) == len(status.stages) else ", ".join(replicas)
        count = format_count(max(replicas.values()), "replica")
        yield f"The handler {handler} {_CAUSES.get(cause, f'is held ({cause})')} on {where}, in {count}."
    if not only and not stages and any(stage.members != 0 for stage in status.stages):
        yield "No breaker is open, and nothing is held."


def blocked_sentences(status: LadderStatus) -> Iterator[str]:
    """Yield what the messages of the waiting topic wait for, and how to free them."""
    if not (blocked := status.stages[-1].blocked) or not blocked.keys:
        return
    most = ", ".join(f"{count:,} behind {id}" for id, count in blocked.most.items())
    yield f"Blocked keys: {blocked.keys:,}. The most messages: {most}."
    if count := blocked.behind_retries:
        cure = "Run those now, or dead-letter them, to end the wait sooner."
        yield f"Waiting behind retries: {format_count(count, 'message')}. {cure}"
    if count := blocked.behind_dead_letters:
        cure = "They run once you replay or discard those."
        yield f"Waiting behind dead letters: {format_count(count, 'message')}. {cure}"


def forecast_sentences(status: LadderStatus, now: float) -> Iterator[str]:
    """Yield when the backlog is gone if the calls succeed, and when dead letters begin if they fail."""
    if (gone := status.backlog_gone(now)) is None:
        yield "The backlog is not shrinking."
    elif gone.timestamp() > now + 1:
        yield f"If the calls succeed, the backlog is gone {format_relative(gone, now)}."
    elif any(stage.lag and stage.rate_out for stage in status.stages):
        # A busy service always has some lag between two commits, and the table above shows it.
        yield "The service is keeping up."
    else:
        yield "There is no backlog."
    if first := status.first_dead_letter:
        when = format_relative(first, now) if first.timestamp() > now + 1 else "now"
        yield f"If they keep failing, the first waiting record is dead-lettered {when}."
