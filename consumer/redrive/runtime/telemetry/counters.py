"""Counts what the engine tells of."""

import time
from collections.abc import Iterator

from prometheus_client import Metric

from redrive.core.model.envelope import Envelope
from redrive.core.model.errors import Category
from redrive.core.model.ladder import Reason
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan
from redrive.core.model.record import PartitionId, Record
from redrive.core.queues.job import Call, Faults, Forward, Job
from redrive.core.queues.ready_queue import ReadyQueue
from redrive.runtime.telemetry.metric_types import Buckets, Histogram, LabeledCounter

_ENDINGS = ["success", "dead_letter", "fallback", "dropped", "duplicate"]
_SECONDS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
_MOST_ERROR_TYPES = 50


class Counters(Observer):
    def __init__(self, plan: Plan) -> None:
        self._names = names = plan.names
        self._handlers = handler = [policy.name for policy in plan.policies]
        self._error_types: set[str] = set()
        topic, stage = names.sources, names.stages
        own = [each for source in topic for each in names.own_topics(source)]
        self._messages = LabeledCounter(
            "messages",
            "How messages left a stage.",
            topic=topic,
            handler=handler,
            stage=stage,
            outcome=[*_ENDINGS, "retry"],
        )
        kinds = {"category": [each.value for each in Category], "error_type": ["other"]}
        self._errors = LabeledCounter(
            "errors", "Failed attempts.", topic=topic, handler=handler, stage=stage, **kinds
        )
        self._retries = LabeledCounter(
            "retries", "Retries scheduled.", topic=topic, handler=handler, stage=[], level=[]
        )
        for labels in (
            (t, h, stage[n], str(n)) for t in topic for h in handler for n in range(1, len(stage))
        ):
            self._retries.add(*labels, count=0)
        reasons, rules = [each.value for each in Reason], ["never_save", "save_if", "on_exhausted"]
        self._dead = LabeledCounter(
            "dead_letters", "Dead letters written.", topic=topic, handler=handler, reason=reasons
        )
        self._dropped = LabeledCounter(
            "dropped", "Dead letters that a rule dropped.", topic=topic, handler=handler, rule=rules
        )
        self._duplicates = LabeledCounter(
            "duplicates", "Messages skipped as done.", topic=topic, handler=handler
        )
        self._replayed = LabeledCounter(
            "replayed", "How replays ended.", topic=topic, handler=handler, outcome=_ENDINGS
        )
        self._unmatched = LabeledCounter("unmatched", "Records that no handler chose.", topic=topic)
        self._refused = LabeledCounter("forwards_refused", "Forwards that Kafka refused.", topic=own)
        read = [each for level in range(len(stage)) for each in names.topics(level)]
        self._skipped = LabeledCounter(
            "skipped_offsets", "Offsets deleted before they were finished.", topic=read
        )
        self._seconds = Histogram(
            "handler_seconds", "The length of calls.", _SECONDS, handler=handler, stage=stage
        )
        self._attempts = Histogram(
            "attempts_until_success",
            "The attempt that succeeded.",
            [1, 2, 3, 4, 7, 9, 11, 20],
            handler=handler,
        )
        self._lateness = Histogram(
            "retry_lateness_seconds",
            "From due time to call.",
            [*_SECONDS, 1800],
            handler=handler,
            stage=stage[1:],
        )
        self._timers: dict[ReadyQueue, Buckets] = {}
        # Nearly every record ends here, so these wait to be spread over the metrics until those are read.
        self._first_try: dict[ReadyQueue, dict[str, int]] = {}

    def families(self) -> Iterator[Metric]:
        for station, counts in self._first_try.items():
            for topic, count in counts.items():
                self._messages.add(topic, station.policy.name, "main", "success", count=count)
                self._attempts.series[station.policy.name,].observe(1, count)
                counts[topic] = 0
        metrics = (each for each in vars(self).values() if isinstance(each, LabeledCounter | Histogram))
        return (each.family(self._names.group) for each in metrics)

    def called(self, call: Call, faults: Faults, seconds: float) -> None:
        station = call.station
        timer = self._timers.get(station) or self._first_call(station)
        timer.observe(seconds)
        if faults is None and (first_try := self._first_try.get(station)):
            for job in call.jobs:
                first_try[job.record.topic] += 1
            return
        for job, fault in zip(call.jobs, faults or [None] * len(call.jobs), strict=True):
            if handler := station.policy.fallback_for:
                if not fault:
                    self._left(job, handler, "fallback")
                continue
            handler, stage = station.policy.name, self._names.stages[station.level]
            if station.level != MAIN and job.envelope and job.envelope.due:
                self._lateness.series[handler, stage].observe(
                    max(time.time() - seconds - job.envelope.due / 1000, 0)
                )
            if fault:
                self._errors.add(
                    self._topic(job), handler, stage, fault.category.value, self._known(fault.error_type)
                )
            else:
                self._attempts.series[handler,].observe(job.envelope.attempts + 1 if job.envelope else 1)
                self._left(job, handler, "success")

    def routed(self, job: Job, envelope: Envelope, level: int | None) -> None:
        self._left(job, envelope.handler, "dead_letter" if level is None else "retry")
        if level is not None:
            self._retries.add(self._topic(job), envelope.handler, self._names.stages[level], str(level))

    def forwarded(self, forward: Forward) -> None:
        if reason := forward.envelope.reason:
            self._dead.add(self._topic(forward.job), self._handler(forward.envelope.handler), reason.value)

    def refused(self, forward: Forward, cause: str) -> None:
        self._refused.add(forward.topic)

    def dropped(self, job: Job, envelope: Envelope, rule: str) -> None:
        self._dropped.add(self._topic(job), envelope.handler, rule)
        self._left(job, envelope.handler, "dropped")

    def duplicate(self, job: Job, handler: str) -> None:
        self._duplicates.add(self._topic(job), handler)
        self._left(job, handler, "duplicate")

    def unmatched(self, record: Record) -> None:
        self._unmatched.add(record.topic)

    def gap(self, partition: PartitionId, offsets: int) -> None:
        self._skipped.add(partition.topic, count=offsets)

    def _first_call(self, station: ReadyQueue) -> Buckets:
        if station.policy.fallback_for:
            self._timers[station] = Buckets([])  # a fallback's time is not the handler's
        else:
            self._timers[station] = self._seconds.series[
                station.policy.name, self._names.stages[station.level]
            ]
            if station.level == MAIN:
                self._first_try[station] = dict.fromkeys(self._names.sources, 0)
        return self._timers[station]

    def _left(self, job: Job, handler: str, outcome: str) -> None:
        envelope, level = job.envelope, job.partition.id.level
        topic, handler = self._topic(job), self._handler(handler)
        self._messages.add(topic, handler, self._names.stages[level], outcome)
        if envelope and envelope.replays and outcome != "retry":
            self._replayed.add(topic, handler, outcome)

    # Whatever comes from a record or an error must not be able to add series without end.

    def _topic(self, job: Job) -> str:
        return self._names.source(
            (job.envelope.origin if job.envelope else job.record).topic, job.record.topic
        )

    def _handler(self, name: str) -> str:
        return name if name in self._handlers else "unknown"

    def _known(self, error_type: str) -> str:
        if len(self._error_types) < _MOST_ERROR_TYPES:
            self._error_types.add(error_type)
        return error_type if error_type in self._error_types else "other"
