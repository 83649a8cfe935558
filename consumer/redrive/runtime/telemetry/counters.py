"""Counts the engine's events, for the metrics that are counters and histograms."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product

from prometheus_client import Metric

from redrive.core.model.envelope import Envelope
from redrive.core.model.errors import Category
from redrive.core.model.ladder import Reason
from redrive.core.model.observer import Observer
from redrive.core.model.plan import Plan
from redrive.core.model.record import Origin, PartitionId, Record
from redrive.core.model.work import Call, Delivery, Faults, Forward, Output, Result
from redrive.runtime.telemetry.metric_types import Histogram, LabeledCounter

_OUTCOMES = ["success", "dead_letter", "fallback", "dropped", "duplicate", "superseded"]
_NOT_FINAL = ["retry", "deferred"]
_SECONDS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
_MAX_ERROR_TYPES = 50
_HELP = {
    "messages": "Messages that left a stage, by outcome.",
    "errors": "Failed attempts.",
    "retries": "Retries scheduled.",
    "dead_letters": "Dead letters written.",
    "dropped": "Failed messages that a DLQ rule dropped instead of saving.",
    "duplicates": "Messages skipped as duplicates of one that was already handled.",
    "superseded": "Messages dropped because a newer message with the same key succeeded.",
    "moved": "Messages moved to the waiting topic, because their key is blocked or their tenant is held.",
    "replayed": "Replayed messages, by their final outcome.",
    "published": "Records that handlers published and Kafka acknowledged.",
    "publish_refused": "Writes of published records that Kafka refused.",
    "unmatched": "Records that matched no handler's `when` condition.",
    "forwards_refused": "Writes to a retry or dead-letter topic that Kafka refused.",
    "skipped_offsets": "Offsets that Kafka deleted before the service had finished them.",
    "new_topic_id_restarts": "Partitions read from their beginning after a new topic id.",
    "dead_letter_hooks": "Dead letters passed to on_dead_letter or Sentry, by outcome.",
    "handler_seconds": "The duration of handler calls, in seconds.",
    "attempts_until_success": "The number of the attempt on which a message succeeded.",
    "retry_lateness_seconds": "Seconds between a retry's due time and the start of its call.",
}


class Counters(Observer):
    """Holds the counts. Only the thread that is stepping the engine may use it."""

    def __init__(self, plan: Plan) -> None:
        self._names = names = plan.names
        self._handlers = handler = [policy.name for policy in plan.policies]
        self._error_types: set[str] = set()
        topic, stage = names.sources, names.stages
        own = [each for source in topic for each in names.own_topics(source)]
        read = [each for level in range(len(stage)) for each in names.topics(level)]
        # These count a handler's messages, so their first labels are the topic and the handler.
        counter = partial(LabeledCounter, topic=topic, handler=handler)
        outcomes, reasons = [*_OUTCOMES, *_NOT_FINAL], [each.value for each in Reason]
        kinds = {"category": [each.value for each in Category], "error_type": ["other"]}
        rules = ["never_save", "save_if", "on_exhausted"]
        self._messages = counter("messages", stage=stage, outcome=outcomes)
        self._errors = counter("errors", stage=stage, **kinds)
        self._retries = counter("retries", stage=[], level=[])
        for source, name, level in product(topic, handler, range(1, len(names.suffixes) + 1)):
            self._retries.add(source, name, stage[level], str(level), count=0)
        self._dead = counter("dead_letters", reason=reasons)
        self._dropped = counter("dropped", rule=rules)
        self._duplicates = counter("duplicates")
        self._superseded = counter("superseded")
        self._moved = counter("moved")
        self._replayed = counter("replayed", outcome=_OUTCOMES)
        self._published = LabeledCounter("published", handler=handler)
        self._publish_refused = LabeledCounter("publish_refused", handler=handler)
        self._unmatched = LabeledCounter("unmatched", topic=topic)
        self._refused = LabeledCounter("forwards_refused", topic=own)
        self._skipped = LabeledCounter("skipped_offsets", topic=read)
        self._restarts = LabeledCounter("new_topic_id_restarts", topic=read)
        hooks, hook_outcomes = ["on_dead_letter", "sentry"], ["success", "failure", "skipped"]
        self.hooks = LabeledCounter("dead_letter_hooks", hook=hooks, outcome=hook_outcomes)
        self._seconds = Histogram("handler_seconds", _SECONDS, handler=handler, stage=stage)
        self._attempts = Histogram("attempts_until_success", [1, 2, 3, 4, 7, 9, 11, 20], handler=handler)
        self._lateness = Histogram(
            "retry_lateness_seconds", [*_SECONDS, 1800], handler=handler, stage=names.suffixes
        )
        self._fallback_for = {
            each.name: each.fallback_for for each in plan.with_fallbacks if each.fallback_for
        }
        self._stages = stage
        self._call_series = {
            (name, level): (self._seconds.series[name, each], self._lateness.series.get((name, each)))
            for name in handler
            for level, each in enumerate(stage)
        }
        # Nearly every call is a first attempt that succeeds, so those take a short path: one lookup finds
        # the handler's call times on `main` and its successes by topic. `families` adds up the successes.
        self._first_attempts = {
            name: (self._seconds.series[name, "main"], dict.fromkeys(topic, 0)) for name in handler
        }

    def families(self) -> Iterator[Metric]:
        """Every counter and histogram, as it is now."""
        for handler, (_, successes) in self._first_attempts.items():
            for topic, count in successes.items():
                self._messages.add(topic, handler, "main", "success", count=count)
                self._attempts.series[handler,].observe(1, count)
                successes[topic] = 0
        metrics = (each for each in vars(self).values() if isinstance(each, LabeledCounter | Histogram))
        return (each.family(self._names.group, _HELP[each.name]) for each in metrics)

    def first_attempts_succeeded(self, results: list[Result]) -> None:
        times, successes = self._first_attempts[results[0][0].handler]
        times.observe_each([seconds for _, _, seconds in results])
        for call, _, _ in results:
            for delivery in call.deliveries:
                successes[delivery.record.topic] += 1

    def called(self, call: Call, faults: Faults, seconds: float) -> None:
        deliveries, handler, level = call.deliveries, call.handler, call.level
        if served := self._fallback_for.get(handler):
            for index, delivery in enumerate(deliveries):
                if not (faults and faults[index]):
                    self._count_outcome(delivery, served, "fallback")
            return
        times, lateness = self._call_series[handler, level]
        times.observe(seconds)
        for index, delivery in enumerate(deliveries):
            envelope, fault = delivery.envelope, faults[index] if faults else None
            if lateness and envelope and envelope.due:
                lateness.observe(max(time.time() - seconds - envelope.due / 1000, 0))
            if fault is None:
                self._attempts.series[handler,].observe(envelope.attempts + 1 if envelope else 1)
                self._count_outcome(delivery, handler, "success")
            elif fault.deferral is None:
                topic, stage = self._topic_label(delivery), self._stages[level]
                error_type = self._error_label(fault.error_type)
                self._errors.counts[topic, handler, stage, fault.category, error_type] += 1

    def routed(self, delivery: Delivery, envelope: Envelope, level: int | None) -> None:
        if level is None:
            self._count_outcome(delivery, envelope.handler, "dead_letter")
            return
        topic, handler, stages = self._topic_label(delivery), envelope.handler, self._stages
        self._messages.counts[topic, handler, stages[delivery.level], "retry"] += 1
        self._retries.counts[topic, handler, stages[level], str(level)] += 1

    def forwarded(self, forward: Forward, stored_at: Origin) -> None:
        if reason := forward.envelope.reason:
            handler = self._handler_label(forward.envelope.handler)
            self._dead.add(self._topic_label(forward.delivery), handler, reason.value)

    def refused(self, forward: Forward, cause: str) -> None:
        self._refused.add(forward.topic)

    def published(self, output: Output) -> None:
        self._published.add(self._fallback_for.get(output.handler, output.handler))

    def output_refused(self, output: Output, cause: str) -> None:
        self._publish_refused.add(self._fallback_for.get(output.handler, output.handler))

    def dropped(self, delivery: Delivery, envelope: Envelope, rule: str) -> None:
        self._dropped.add(self._topic_label(delivery), envelope.handler, rule)
        self._count_outcome(delivery, envelope.handler, "dropped")

    def duplicate(self, delivery: Delivery, handler: str) -> None:
        self._duplicates.add(self._topic_label(delivery), handler)
        self._count_outcome(delivery, handler, "duplicate")

    def superseded(self, delivery: Delivery, handler: str) -> None:
        self._superseded.add(self._topic_label(delivery), handler)
        self._count_outcome(delivery, handler, "superseded")

    def deferred(self, delivery: Delivery, envelope: Envelope, level: int) -> None:
        self._count_outcome(delivery, envelope.handler, "deferred")

    def moved(self, delivery: Delivery, envelope: Envelope) -> None:
        self._moved.add(self._topic_label(delivery), envelope.handler)

    def unmatched(self, record: Record) -> None:
        self._unmatched.add(record.topic)

    def gap(self, partition: PartitionId, offsets: int) -> None:
        self._skipped.add(partition.topic, count=offsets)

    def restarted(self, partition: PartitionId) -> None:
        self._restarts.add(partition.topic)

    def _count_outcome(self, delivery: Delivery, handler: str, outcome: str) -> None:
        envelope, topic = delivery.envelope, self._topic_label(delivery)
        handler = self._handler_label(handler)
        self._messages.counts[topic, handler, self._stages[delivery.level], outcome] += 1
        if envelope and envelope.replays and outcome not in _NOT_FINAL:
            self._replayed.add(topic, handler, outcome)

    # Label values that come from a record or an error are limited, or they could add series without end.

    def _topic_label(self, delivery: Delivery) -> str:
        if delivery.envelope is None:
            return delivery.record.topic  # A first attempt was read from a source topic.
        return self._names.source(delivery.envelope.origin.topic, delivery.record.topic)

    def _handler_label(self, name: str) -> str:
        return name if name in self._handlers else "unknown"

    def _error_label(self, error_type: str) -> str:
        if len(self._error_types) < _MAX_ERROR_TYPES:
            self._error_types.add(error_type)
        return error_type if error_type in self._error_types else "other"
