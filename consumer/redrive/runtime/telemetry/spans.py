"""Opens a consumer span around each call of a handler, following OpenTelemetry's messaging conventions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from time import perf_counter
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from redrive.adapters.handlers.handler import BatchHandler, Handler
from redrive.core.model.plan import Names
from redrive.core.model.record import last_header
from redrive.core.model.work import Call, Delivery, Faults

_TOPIC = "messaging.destination.name"


@dataclass(frozen=True)
class _Traced(Handler):
    inner: Handler
    names: Names
    tracer: trace.Tracer

    def run(self, call: Call) -> Faults:
        with self._span(call) as span:
            began = perf_counter()
            return self._record_result(span, call, self.inner.run(call), began)

    async def run_async(self, call: Call) -> Faults:
        with self._span(call) as span:
            began = perf_counter()
            return self._record_result(span, call, await self.inner.run_async(call), began)

    @contextmanager
    def _span(self, call: Call) -> Iterator[Span]:
        if isinstance(self.inner, BatchHandler):
            parent, links, own = context.Context(), _links(call.deliveries), _of_batch(call.deliveries)
        else:
            parent, links, own = _producer_context(call.deliveries[0]), [], _of_delivery(call.deliveries[0])
        name = f"process {own[_TOPIC]}" if _TOPIC in own else "process"
        span = self.tracer.start_span(name, parent, SpanKind.CONSUMER, self._of_call(call) | own, links)
        # The span is made current within the producer's context, so that its baggage reaches the handler.
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield span
        finally:
            context.detach(token)
            span.end()

    def _of_call(self, call: Call) -> dict[str, Any]:
        return {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.consumer.group.name": self.names.stage_group(call.level),
            "redrive.handler": call.handler,
            "redrive.stage": self.names.stages[call.level],
        }

    def _record_result(self, span: Span, call: Call, faults: Faults, began: float) -> Faults:
        # An overdue call has failed by its timeout, whether it then returned or was cancelled.
        ending = self.timed_out(call) if perf_counter() - began >= self.time_limit else faults
        if failed := [fault for fault in ending or () if fault and fault.deferral is None]:
            first = failed[0]
            span.set_attributes({"error.type": first.error_type, "redrive.category": first.category.value})
            # The text is redacted already, and empty if `errors.details` is off.
            span.set_status(StatusCode.ERROR, first.message or None)
            if isinstance(self.inner, BatchHandler):
                span.set_attribute("redrive.batch.failed_count", len(failed))
        elif ending:
            span.set_attribute("redrive.deferred", True)
        return faults


def with_spans(handler: Handler, names: Names) -> Handler:
    """The same handler, with a span around each call."""
    same = {field.name: getattr(handler, field.name) for field in fields(Handler)}
    return _Traced(**same, inner=handler, names=names, tracer=trace.get_tracer("redrive"))


def _producer_context(delivery: Delivery) -> context.Context:
    """Forwards and replays keep the producer's headers, so every attempt finds the same parent."""
    propagator, headers = propagate.get_global_textmap(), delivery.record.headers
    carrier = {
        name: value.decode(errors="replace")
        for name in propagator.fields
        if (value := last_header(headers, name))
    }
    try:
        return propagator.extract(carrier, context.Context())
    except Exception:
        return context.Context()  # A header that breaks a propagator must not stop the service.


def _links(deliveries: list[Delivery]) -> list[Link]:
    producers = (
        (trace.get_current_span(_producer_context(delivery)).get_span_context(), delivery)
        for delivery in deliveries
    )
    return [Link(producer, _of_delivery(delivery)) for producer, delivery in producers if producer.is_valid]


def _of_batch(deliveries: list[Delivery]) -> dict[str, Any]:
    topics = {delivery.record.topic for delivery in deliveries}
    return {"messaging.batch.message_count": len(deliveries)} | (
        {_TOPIC: topics.pop()} if len(topics) == 1 else {}
    )


def _of_delivery(delivery: Delivery) -> dict[str, Any]:
    record, envelope = delivery.record, delivery.envelope
    return {
        _TOPIC: record.topic,
        "messaging.destination.partition.id": str(record.partition),
        "messaging.kafka.offset": record.offset,
        **({"messaging.kafka.message.tombstone": True} if record.value is None else {}),
        "redrive.origin": str(delivery.origin),
        "redrive.attempt": envelope.attempts + 1 if envelope else 1,
        "redrive.replays": envelope.replays if envelope else 0,
    }
