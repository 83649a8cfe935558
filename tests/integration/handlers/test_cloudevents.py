"""The CloudEvents SDK writes each Kafka record, and reads the HTTP request that Redrive makes of it."""

import json
from datetime import UTC, datetime

import pytest
from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent

from redrive.testing import Harness
from tests.support.avro_schemas import COUNT

REQUIRED = {"ce_specversion": "1.0", "ce_id": "1", "ce_source": "/shop", "ce_type": "sold"}


def event_with(content_type, data):
    attributes = {"specversion": "1.0", "id": "1", "source": "/shop?q=a%20b", "type": "order.placed"}
    attributes |= {"time": datetime(2024, 5, 1, 12, tzinfo=UTC), "datacontenttype": content_type}
    return CloudEvent(attributes | {"subject": ' Euro € 😀 "100%" ', "long": "x" * 2000}, data)


def request_for(serve, value, headers, handler=None, **settings):
    endpoint = serve()
    Harness(None, {"handler": {"url": endpoint.url, **(handler or {})}, **settings}, connect=True).send(
        value, headers=headers
    )
    [request] = endpoint.requests
    return request


def attribute_headers(request):
    return {name: value for name, value in request.headers.items() if name.lower().startswith("ce-")}


@pytest.mark.parametrize("write", [kafka.to_binary_event, kafka.to_structured_event])
@pytest.mark.parametrize(
    ("format", "content_type", "data"),
    [
        ("json", "application/json; charset=utf-8", {"id": 1, "name": "é"}),
        ("bytes", "application/xml", "<order/>"),
        ("bytes", "image/png", b"\x89PNG\xff\x00"),
    ],
)
def test_the_endpoint_reads_the_event_that_the_producer_wrote_on_every_attempt(
    serve, write, format, content_type, data
):
    event, endpoint = event_with(content_type, data), serve(lambda _: 503)
    record = write(event)
    harness = Harness(
        None, {"handler": {"url": endpoint.url}, "format": format, "max_retries": 1}, connect=True
    )
    harness.send(record.value, headers=record.headers)
    harness.drain()
    assert len(endpoint.requests) == 2
    for request in endpoint.requests:
        read = http.from_http_event(http.HTTPMessage(dict(request.headers), request.body))
        assert (read.get_attributes(), read.get_data()) == (event.get_attributes(), data)
        assert request.headers.get_all("Content-Type") == [record.headers["content-type"].decode()]


def test_a_structured_event_that_repeats_its_attributes_as_headers_stays_structured(serve):
    request = request_for(serve, b"{}", REQUIRED | {"Content-Type": "Application/CloudEvents+JSON"})
    assert (request.headers["Content-Type"], attribute_headers(request)) == (
        "Application/CloudEvents+JSON",
        {},
    )


def test_datacontenttype_is_sent_only_as_the_content_type(serve):
    request = request_for(serve, b"{}", REQUIRED | {"ce_datacontenttype": "application/geo+json"})
    assert (request.headers["Content-Type"], request.headers["ce-datacontenttype"]) == (
        "application/geo+json",
        None,
    )


def test_an_event_without_data_has_an_empty_body(serve):
    request = request_for(serve, None, REQUIRED)
    assert (request.body, request.headers["ce-id"]) == (b"", "1")


def test_avro_data_is_labelled_as_the_json_that_it_becomes(serve, tmp_path):
    (schema := tmp_path / "count.avsc").write_text(json.dumps(COUNT))
    headers = REQUIRED | {"content-type": "application/avro"}
    request = request_for(serve, b"\x02", headers, format="avro", schema=str(schema))
    assert (request.headers["Content-Type"], request.headers["ce-id"]) == ("application/json", "1")
    assert json.loads(request.body) == {"n": 1}


def test_a_record_that_is_no_event_keeps_the_formats_content_type(serve):
    request = request_for(serve, b"{}", {"content-type": "text/plain", "ce_id": "1"})
    assert (request.headers["Content-Type"], attribute_headers(request)) == ("application/json", {})


def test_a_configured_content_type_wins_over_the_events(serve):
    handler = {"headers": {"Content-Type": "text/mine"}}
    request = request_for(serve, b"{}", REQUIRED | {"content-type": "text/theirs"}, handler)
    assert request.headers.get_all("Content-Type") == ["text/mine"]


def test_a_malformed_event_can_neither_break_nor_add_a_header(serve):
    odd = "a\r\nX-Added: 1"
    request = request_for(serve, b"{}", REQUIRED | {"content-type": odd, f"ce_{odd}": odd, "ce_null": None})
    assert (request.headers["X-Added"], request.headers["ce-null"], request.body) == (None, None, b"{}")
    assert request.headers["ce-a%0D%0Ax-added%3A%201"] == "a%0D%0AX-Added:%201"
