import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from redrive.core.model.plan import Names
from redrive.runtime.telemetry.tracing import traced
from tests.support.endpoint import Endpoint
from tests.support.kafka import redrive
from tests.support.waiting import wait_until

APP = "tests.integration.tracing.app"
TRACE, PRODUCER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACED = [("traceparent", f"00-{TRACE}-{PRODUCER}-01")]
ONE_RETRY = [{"delay": "50ms", "max_attempts": 1}]


class Collector(Endpoint):
    def resources(self):
        exports = (ExportTraceServiceRequest.FromString(request.body) for request in self.requests)
        return [resource for export in exports for resource in export.resource_spans]

    def spans(self, kind=Span.SPAN_KIND_CONSUMER):
        spans = (span for each in self.resources() for scope in each.scope_spans for span in scope.spans)
        return sorted(
            (span for span in spans if span.kind == kind), key=lambda span: span.start_time_unix_nano
        )


def attributes(of):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in of.attributes}


@pytest.fixture
def collector(monkeypatch):
    server = Collector(lambda _: 200)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    # The delay is longer than any test, so spans arrive only if the service flushes them at exit.
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    yield server
    server.close()


def test_every_retry_and_replay_is_a_child_of_the_producers_span(kafka, replicas, collector, tmp_path):
    settings = kafka.settings(handler=f"{APP}:fails_until_replayed", retry_levels=ONE_RETRY)
    (tmp_path / "redrive.yaml").write_text(json.dumps(settings))
    kafka.create()
    kafka.send("private", key="private", headers=TRACED)
    service = replicas.start(settings)
    kafka.read(kafka.dlq, 1)
    assert redrive("dlq", "replay", "--yes", cwd=tmp_path).returncode == 0
    kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
    service.stop()
    first, _, replayed = spans = collector.spans()
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in spans} == {(TRACE, PRODUCER)}
    assert [span.name for span in spans] == [
        f"process {on}" for on in (kafka.topic, kafka.fast, kafka.waiting)
    ]
    assert [attributes(span)["redrive.attempt"] for span in spans] == [1, 2, 1]
    assert {
        "messaging.system": "kafka",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": kafka.group,
        "messaging.destination.partition.id": "0",
        "messaging.kafka.offset": 0,
        "error.type": "ConnectionError",
    }.items() <= attributes(first).items()
    assert first.status == Status(code=Status.STATUS_CODE_ERROR, message="down")
    assert (replayed.status, attributes(replayed)["redrive.replays"]) == (Status(), 1)
    queries = collector.spans(Span.SPAN_KIND_INTERNAL)
    assert [query.parent_span_id for query in queries] == [span.span_id for span in spans]
    assert attributes(collector.resources()[0].resource)["service.name"] == kafka.group
    assert not any(b"private" in request.body for request in collector.requests)


def test_a_batch_links_to_its_producers_and_withholds_details_if_told_to(kafka, replicas, collector):
    kafka.create()
    kafka.send_all(
        {"value": "private", "headers": each} for each in (TRACED, TRACED, {"traceparent": b"\xff"})
    )
    errors = {"details": False, "business": ["ValueError"]}
    batch = {"size": 3, "wait": "20s"}
    service = replicas.start(kafka.settings(handler=f"{APP}:refuses_the_second", batch=batch, errors=errors))
    kafka.read(kafka.dlq, 1)
    service.stop()
    [span] = collector.spans()
    links = [(link.span_id.hex(), attributes(link)["messaging.kafka.offset"]) for link in span.links]
    assert (span.parent_span_id, links) == (b"", [(PRODUCER, 0), (PRODUCER, 1)])
    expected = {
        "messaging.batch.message_count": 3,
        "redrive.batch.failed_count": 1,
        "error.type": "ValueError",
    }
    assert expected.items() <= attributes(span).items()
    assert span.status == Status(code=Status.STATUS_CODE_ERROR)


def test_an_http_handler_sends_the_attempts_span(kafka, replicas, collector):
    endpoint = Endpoint()
    kafka.create()
    kafka.send(1, headers=[*TRACED, ("tracestate", "a=1")])
    service = replicas.start(kafka.settings(handler={"url": endpoint.url}))
    [request] = wait_until(lambda: endpoint.requests)
    service.stop()
    endpoint.close()
    [span] = collector.spans()
    assert request.headers["traceparent"].startswith(f"00-{TRACE}-{span.span_id.hex()}-")
    assert request.headers["tracestate"] == "a=1"


def test_a_provider_set_by_the_lifespan_is_used_and_records_timeouts(kafka, replicas, collector, monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    monkeypatch.setenv("COLLECTOR", collector.url)
    kafka.create()
    kafka.send(1)
    settings = kafka.settings(handler=f"{APP}:hangs_once", lifespan=f"{APP}:own_provider", timeout="500ms")
    service = replicas.start(settings)
    kafka.read(kafka.fast, 1)
    kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
    service.stop()
    assert [attributes(span).get("error.type") for span in collector.spans()] == ["TimeoutError", None]


def test_handlers_are_not_wrapped_when_no_exporter_is_configured(monkeypatch):
    import opentelemetry.trace  # noqa: F401

    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", raising=False)
    handlers = {"default": object()}
    assert traced(handlers, Names("g", ("t",), ())) is handlers
