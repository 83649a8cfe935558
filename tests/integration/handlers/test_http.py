import itertools
import json
import time
from email.utils import formatdate
from urllib.parse import unquote_to_bytes

import pytest

from redrive import Category
from redrive.core.classify.fingerprint import cause_of
from redrive.testing import Harness
from tests.support.waiting import free_port

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def http_harness(url, headers=None, **settings):
    return Harness(None, {"handler": {"url": url, "headers": headers or {}}, **settings}, connect=True)


def test_the_payload_is_posted_unchanged_with_origin_and_trace_headers(serve):
    endpoint = serve()
    harness = http_harness(endpoint.url + "?v=2", {"Authorization": "Bearer token"})
    own = {"idempotency-key": "order-1", "traceparent": TRACEPARENT, "tracestate": "a=1, b=2", "other": "x"}
    harness.send(b'{ "amount": 1.10 }', key="acme", headers=own)
    [request] = endpoint.requests
    assert (request.path, request.body) == ("/ingest?v=2", b'{ "amount": 1.10 }')
    expected = {
        "Content-Type": "application/json",
        "Authorization": "Bearer token",
        "Redrive-Origin-Topic": "events",
        "Redrive-Origin-Partition": "0",
        "Redrive-Origin-Offset": "0",
        "Redrive-Attempt": "1",
        "Redrive-Replays": "0",
        "Redrive-Key": "acme",
        "Idempotency-Key": "order-1",
        "traceparent": TRACEPARENT,
        "tracestate": "a=1, b=2",
        "other": None,
    }
    assert {name: request.headers[name] for name in expected} == expected


def test_avro_is_posted_as_json(serve, tmp_path):
    schema = {"type": "record", "name": "Event", "fields": [{"name": "id", "type": "long"}]}
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    endpoint = serve()
    http_harness(endpoint.url, format="avro", schema=str(tmp_path / "event.avsc")).send(b"\x0e")
    assert endpoint.ids == [7]


def test_a_tombstone_can_be_distinguished_from_an_empty_payload(serve):
    endpoint = serve()
    harness = http_harness(endpoint.url, format="bytes")
    harness.send(None)
    harness.send(b"")
    seen = [(request.body, request.headers["Redrive-Tombstone"]) for request in endpoint.requests]
    assert seen == [(b"", "true"), (b"", None)]


def test_retries_and_replays_are_counted_under_one_idempotency_key(serve):
    endpoint = serve(lambda _: 503)
    harness = http_harness(endpoint.url, max_retries=1)
    harness.send({})
    harness.drain()
    harness.replay()
    seen = [request.headers for request in endpoint.requests]
    assert [each["Redrive-Attempt"] + each["Redrive-Replays"] for each in seen] == ["10", "20", "11"]
    assert len({each["Idempotency-Key"] for each in seen}) == 1


@pytest.mark.parametrize(
    ("status", "category"),
    [(status, Category.TRANSIENT) for status in (301, 304, 307, 401, 408, 425, 429, 500, 503)]
    + [(status, Category.BUSINESS) for status in (400, 403, 404, 422)],
)
def test_a_status_decides_the_category_and_no_redirect_is_followed(serve, status, category):
    endpoint = serve(lambda _: (status, {"Location": "/elsewhere"}, b""))
    harness = http_harness(endpoint.url, max_retries=0)
    harness.send({})
    assert [letter.category for letter in harness.dead_letters] == [category]
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize("wait", [lambda: "120", lambda: formatdate(time.time() + 120, usegmt=True)])
def test_retry_after_lengthens_the_wait(serve, wait):
    endpoint = serve(lambda _: (429, {"Retry-After": wait()}, b""))
    harness = http_harness(endpoint.url)
    harness.send({})
    harness.advance("110s")
    assert len(endpoint.requests) == 1
    harness.advance("60s")
    assert len(endpoint.requests) == 2


def test_one_connection_serves_many_calls_and_keeps_no_cookie(serve):
    endpoint = serve(lambda _: (200, {"Set-Cookie": "session=1"}, b"ok"))
    harness = http_harness(endpoint.url.replace("127.0.0.1", "localhost"))
    for number in range(3):
        harness.send(number)
    assert len({request.port for request in endpoint.requests}) == 1
    assert [request.headers["Cookie"] for request in endpoint.requests] == [None] * 3


def test_bytes_from_a_record_can_neither_break_nor_add_a_header(serve):
    endpoint, odd = serve(), b" a\r\nX-Added: 1\r\n\r\n\x00\xff%+"
    harness = http_harness(endpoint.url)
    harness.send({}, key=odd, headers={"idempotency-key": odd, "traceparent": TRACEPARENT, "tracestate": odd})
    harness.send({}, headers={"traceparent": TRACEPARENT + "\n", "tracestate": "a=1"})
    first, second = (request.headers for request in endpoint.requests)
    assert unquote_to_bytes(first["Redrive-Key"]) == odd
    assert {first["X-Added"], first["tracestate"], second["traceparent"], second["tracestate"]} == {None}


def test_long_keys_are_bounded_and_stay_distinct(serve):
    endpoint = serve()
    harness = http_harness(endpoint.url)
    for key in ("k" * 100_000 + "1", "k" * 100_000 + "2"):
        harness.send({}, key=key, headers={"idempotency-key": key})
    for name in ("Redrive-Key", "Idempotency-Key"):
        first, second = (request.headers[name] for request in endpoint.requests)
        assert first != second
        assert len(first) < 100


@pytest.mark.parametrize("body", ["endless", "stalled", "cut short"])
def test_a_success_status_counts_even_if_the_response_body_is_broken(serve, body):
    def stalled():
        yield b"x"
        endpoint.closing.wait()

    parts = {"endless": itertools.repeat(b"x" * 8192), "stalled": stalled(), "cut short": [b"x"]}[body]
    endpoint = serve(lambda _: (200, {"Content-Length": 10**12}, parts))
    harness = http_harness(endpoint.url, max_retries=0)
    harness.send({})
    assert (len(endpoint.requests), harness.dead_letters) == (1, [])


def test_a_server_that_does_not_answer_times_out(serve):
    endpoint = serve(lambda _: endpoint.closing.wait() and 204)
    harness = http_harness(endpoint.url, timeout="100ms", max_retries=0)
    harness.send({})
    [letter] = harness.dead_letters
    assert (letter.category, letter.error_type) == (Category.TRANSIENT, "TimeoutError")


@pytest.mark.parametrize(
    ("server", "expected"),
    [("echoes", "unknown vendor"), ("is down", "refused"), ("is garbled", "No reply"), ("lacks TLS", "SSL")],
)
def test_an_error_message_has_the_cause_and_no_secrets(serve, server, expected):
    def echo(request):
        token = request.headers["X-Token"].split()[1]
        return 422, {}, f"unknown vendor {token} {request.path} {request.headers['Authorization']}".encode()

    port = (
        free_port() if server == "is down" else serve(echo if server == "echoes" else lambda _: 7).server_port
    )
    scheme = "https" if server == "lacks TLS" else "http"
    url = f"{scheme}://user:hush1@127.0.0.1:{port}/ingest?key=hush2"
    harness = http_harness(url, {"X-Token": "Bearer hush3"}, max_retries=0)
    harness.send({})
    [letter] = harness.dead_letters
    assert expected in letter.error_message
    for secret in ("hush", "dXNlcjpodXNoMQ"):
        assert secret not in f"{letter.error_message} {letter.stacktrace}"


def test_a_login_in_the_url_is_sent_as_basic_authentication(serve):
    endpoint = serve()
    http_harness(endpoint.url.replace("//", "//user:p%40ss@")).send({})
    assert endpoint.requests[0].headers["Authorization"] == "Basic dXNlcjpwQHNz"


@pytest.mark.parametrize(("settings", "seconds"), [({}, 20), ({"timeout": "5m"}, 300)])
def test_the_default_request_timeout_is_20_seconds(settings, seconds):
    assert http_harness("http://127.0.0.1/", **settings)._handlers["default"].timeout == seconds


@pytest.mark.parametrize("body", [b"", b"{}"])
def test_each_status_is_a_cause_of_its_own(serve, body):
    harness = http_harness(serve(lambda request: (int(request.body), {}, body)).url)
    for status in (403, 404, 498, 499, 404):
        harness.send(status)
    assert len({cause_of(each.error_type, each.error_message) for each in harness.dead_letters}) == 4


def test_a_stored_error_without_the_name_of_its_status_keeps_its_cause_id():
    assert cause_of("BusinessError", "HTTP 403 from https://erp").id == "3675cc25"
