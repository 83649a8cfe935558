"""Tests `forward_headers`, `statuses` and `ca_file`, Confluent's prefix, and the dates in `Retry-After`."""

import time
from urllib.parse import unquote_to_bytes

import pytest

from redrive import Category, Config, ConfigError
from redrive.testing import Harness
from tests.support.avro_schemas import framed
from tests.support.tls import certificate


def harness_for(endpoint, **handler):
    return Harness(None, {"handler": {"url": endpoint.url, **handler}}, connect=True)


def test_json_is_posted_without_confluents_prefix(serve):
    endpoint = serve()
    harness_for(endpoint).send(framed(7, b'{ "amount": 1.10 }'))
    assert [request.body for request in endpoint.requests] == [b'{ "amount": 1.10 }']


def test_only_the_chosen_headers_are_forwarded_with_their_last_value(serve):
    endpoint, names = serve(), ["Tenant", "baggage", "empty", "null", "absent"]
    headers = [
        ("tenant", "old"),
        ("TENANT", "acme inc"),
        ("baggage", "a=b%20c"),
        ("empty", ""),
        ("null", None),
    ]
    harness_for(endpoint, forward_headers=names).send({}, headers=[*headers, ("other", "x")])
    seen = [endpoint.requests[0].headers.get_all(name) for name in [*names, "other"]]
    assert seen == [["acme inc"], ["a=b%20c"], [""], None, None, None]


@pytest.mark.parametrize("value", [b"a\r\nX-Added: 1", b"\xff\x00%41", "Zürich".encode(), b" padded "])
def test_a_forwarded_value_that_http_cannot_carry_is_percent_encoded(serve, value):
    endpoint = serve()
    harness_for(endpoint, forward_headers="tenant").send({}, headers={"tenant": value})
    [request] = endpoint.requests
    assert (unquote_to_bytes(request.headers["tenant"]), request.headers["X-Added"]) == (value, None)


def test_a_record_cannot_replace_a_configured_header(serve):
    endpoint = serve()
    harness = harness_for(endpoint, headers={"Authorization": "mine"}, forward_headers=["authorization"])
    harness.send({}, headers={"authorization": "theirs"})
    assert endpoint.requests[0].headers.get_all("Authorization") == ["mine"]


def test_a_409_that_is_mapped_to_transient_is_retried_until_the_earlier_request_has_ended(serve, tmp_path):
    answers = iter([(409, {"Retry-After": "120"}, b""), 200])
    endpoint = serve(lambda _: next(answers))
    path = tmp_path / "redrive.yaml"
    path.write_text(
        f"group: g\ntopics: [t]\nhandler:\n  url: {endpoint.url}\n  statuses:\n    409: transient\n"
    )
    harness = Harness(None, Config.load(path), connect=True)
    harness.send({})
    harness.advance("110s")
    assert len(endpoint.requests) == 1
    harness.drain()
    assert (len(endpoint.requests), harness.dead_letters) == (2, [])


@pytest.mark.parametrize(
    ("status", "categories"),
    [
        (404, []),
        (501, [Category.BUSINESS]),
        (500, [Category.POISON]),
        (202, [Category.TRANSIENT]),
        (200, []),
        (400, [Category.BUSINESS]),
    ],
)
def test_statuses_replace_the_defaults_only_for_the_statuses_that_they_name(serve, status, categories):
    statuses = {404: "success", "501": "business", 500: "poison", 202: "transient"}
    harness = harness_for(serve(lambda _: status), statuses=statuses, max_retries=0)
    harness.send({})
    assert [letter.category for letter in harness.dead_letters] == categories


@pytest.fixture(params=["JST-9", "PST8"])
def _time_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_time_zone")
def test_a_retry_after_in_asctime_form_is_utc_in_every_time_zone(serve):
    endpoint = serve(lambda _: (503, {"Retry-After": time.asctime(time.gmtime(time.time() + 120))}, b""))
    harness = harness_for(endpoint)
    harness.send({})
    harness.advance("110s")
    assert len(endpoint.requests) == 1
    harness.advance("60s")
    assert len(endpoint.requests) == 2


def test_a_ca_file_beside_the_config_is_trusted_only_by_the_target_that_names_it(serve, tmp_path):
    endpoint = serve(tls=certificate(tmp_path, "private"))
    certificate(tmp_path, "other")
    path = tmp_path / "redrive.yaml"
    path.write_text(f"""
        group: g
        topics: [t]
        max_retries: 0
        handlers:
          trusting: {{url: "{endpoint.url}", ca_file: private.crt}}
          default: {{url: "{endpoint.url}"}}
          mistaken: {{url: "{endpoint.url}", ca_file: other.crt}}
    """)
    harness = Harness(None, Config.load(path), connect=True)
    harness.send({})
    assert len(endpoint.requests) == 1
    assert sorted(letter.handler for letter in harness.dead_letters) == ["default", "mistaken"]


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        ({"forward_headers": ["a b"]}, r"forward_headers\[0\]: .* not an HTTP header name"),
        ({"forward_headers": ["x-*"]}, r"forward_headers\[0\]: .* not an HTTP header name"),
        ({"forward_headers": ["a", "Content-Length"]}, r"forward_headers\[1\]: .* Redrive controls"),
        ({"statuses": {"4xx": "success"}}, "statuses.4xx: is not a status"),
        ({"statuses": {409: "retry"}}, "statuses.409: .*'success', 'transient'"),
        ({"url": None, "file": "out", "statuses": {409: "success"}}, "statuses: applies only to a url"),
        ({"ca_file": "missing.crt"}, "handler.ca_file: cannot read .*missing.crt"),
        ({"ca_file": __file__}, "handler.ca_file: .* holds no valid certificate"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(serve, handler, error):
    with pytest.raises(ConfigError, match=error):
        harness_for(serve(), **handler)


@pytest.mark.parametrize(("name", "sent_as"), [("owner", "owner"), ("ce_subject", "ce-subject")])
def test_a_redacted_header_is_masked_where_a_reply_quotes_it_as_it_was_sent(serve, name, sent_as):
    endpoint = serve(lambda request: (400, {}, f"No such owner {request.headers[sent_as]}".encode()))
    handler = {"url": endpoint.url, "forward_headers": "owner"}
    harness = Harness(None, {"handler": handler, "redact": [f"header.{name}"]}, connect=True)
    harness.send({}, headers={"ce_specversion": "1.0", name: "Jö, ö@ü"})
    assert harness.dead_letters[0].message.history[0].message.endswith("No such owner *")
