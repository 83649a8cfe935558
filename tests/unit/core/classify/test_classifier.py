import errno
import json
import socket
import sqlite3
import ssl
import subprocess
import sys
import urllib.error

import aiohttp
import asyncpg
import botocore.exceptions
import grpc
import httpx
import msgspec
import psycopg
import pydantic
import pytest
import redis
import requests
import sqlalchemy

from redrive import BusinessError, Category, ConfigError, PoisonError, TransientError
from redrive.testing import Harness
from tests.support.handlers import always

URL = "http://erp.invalid/"


def failed(error, **errors):
    harness = Harness(always(error), {"errors": errors})
    harness.send({})
    harness.drain()
    return harness


def category(error, **errors):
    return failed(error, **errors).dead_letters[0].category


def caught(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def caused(error, cause):
    error.__cause__ = cause
    return error


def requests_reply(status, headers):
    reply = requests.Response()
    reply.status_code, reply._content = status, b"<html>"
    reply.headers.update(headers)
    return reply


def from_requests(status, headers):
    return caught(requests_reply(status, headers).raise_for_status)


def from_httpx(status, headers):
    return caught(httpx.Response(status, headers=headers, request=httpx.Request("GET", URL)).raise_for_status)


def from_aiohttp(status, headers):
    return aiohttp.ClientResponseError(
        aiohttp.RequestInfo(URL, "GET", {}, URL), (), status=status, headers=headers
    )


def from_urllib(status, headers):
    return urllib.error.HTTPError(URL, status, "", headers, None)


def from_botocore(status, headers, code="Other"):
    metadata = {"HTTPStatusCode": status, "HTTPHeaders": {k.lower(): v for k, v in headers.items()}}
    return botocore.exceptions.ClientError({"Error": {"Code": code}, "ResponseMetadata": metadata}, "Put")


def from_grpc(code):
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata())


def from_sqlalchemy(statement):
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        connection.exec_driver_sql("create table t (id not null)")
        return caught(connection.exec_driver_sql, statement)


CLIENTS = [from_requests, from_httpx, from_aiohttp, from_urllib, from_botocore]
KNOWN = {
    "transient": [
        TimeoutError(),
        ConnectionResetError(),
        socket.gaierror(),
        OSError(errno.EHOSTUNREACH, "No route"),
        ssl.SSLCertVerificationError(),
        urllib.error.URLError("down"),
        caught(json.loads, "<html>"),
        caught(msgspec.json.decode, "<html>"),
        caught(requests_reply(200, {}).json),
        caught(httpx.Response(200, text="<html>").json),
        caught(pydantic.TypeAdapter(int).validate_json, "<html>"),
        requests.ConnectionError(),
        requests.ReadTimeout(),
        requests.exceptions.SSLError(),
        httpx.ConnectError("down"),
        httpx.PoolTimeout("slow"),
        httpx.RemoteProtocolError("cut"),
        aiohttp.ServerDisconnectedError(),
        aiohttp.ClientPayloadError(),
        from_grpc(grpc.StatusCode.UNAVAILABLE),
        from_grpc(grpc.StatusCode.UNAUTHENTICATED),
        botocore.exceptions.EndpointConnectionError(endpoint_url=URL),
        botocore.exceptions.ReadTimeoutError(endpoint_url=URL),
        from_botocore(400, {}, "ThrottlingException"),
        from_botocore(400, {}, "TransactionConflictException"),
        from_sqlalchemy("select * from missing"),
        sqlalchemy.exc.TimeoutError(),
        sqlite3.OperationalError(),
        psycopg.errors.DeadlockDetected(),
        psycopg.errors.AdminShutdown(),
        asyncpg.SerializationError("again"),
        asyncpg.TooManyConnectionsError("full"),
        asyncpg.ConnectionDoesNotExistError("gone"),
        redis.ConnectionError(),
        redis.TimeoutError(),
        redis.BusyLoadingError(),
        redis.ReadOnlyError(),
    ],
    "business": [
        caught(pydantic.TypeAdapter(int).validate_json, '"x"'),
        caught(msgspec.convert, "x", int),
        from_grpc(grpc.StatusCode.INVALID_ARGUMENT),
        botocore.exceptions.ParamValidationError(report="bad"),
        from_sqlalchemy("insert into t values (null)"),
        sqlite3.IntegrityError(),
        psycopg.errors.UniqueViolation(),
        psycopg.errors.NumericValueOutOfRange(),
        asyncpg.ForeignKeyViolationError("orphan"),
        asyncpg.StringDataRightTruncationError("long"),
    ],
    "poison": [
        AssertionError(),
        TypeError(),
        ValueError(),
        KeyError(),
        AttributeError(),
        ZeroDivisionError(),
        requests.exceptions.MissingSchema(),
    ],
}


@pytest.mark.parametrize(
    ("error", "expected"),
    [pytest.param(e, c, id=f"{type(e).__module__}.{type(e).__name__}") for c in KNOWN for e in KNOWN[c]],
)
def test_a_well_known_error_is_recognised_whatever_the_default(error, expected):
    assert category(error, default="poison" if expected == "business" else "business") == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_an_http_status_means_the_same_from_every_client(client):
    expected = dict.fromkeys([401, 408, 425, 429, 500, 503], "transient")
    expected |= dict.fromkeys([400, 403, 404, 409, 422], "business")
    assert {status: category(client(status, {}), default="poison") for status in expected} == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_a_retry_after_header_lengthens_the_wait(client):
    first, second = failed(client(429, {"Retry-After": "120"})).dead_letters[0].message.history[:2]
    assert (second.at - first.at).total_seconds() == pytest.approx(120, abs=0.002)


def test_recognising_an_error_imports_no_client_library():
    script = """
import sys
from redrive.testing import Harness
harness = Harness(lambda message: 1 / 0)
harness.send({})
harness.drain()
assert harness.dead_letters
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    libraries = "requests httpx aiohttp grpc botocore sqlalchemy sqlite3 psycopg asyncpg"
    assert not set(loaded) & set(libraries.split())


@pytest.mark.parametrize("error", [RuntimeError(), requests.HTTPError("by hand"), FileNotFoundError()])
def test_an_unrecognised_error_takes_the_default(error):
    assert category(error) == "transient"
    assert category(error, default="business") == "business"


def test_precedence_is_hook_then_redrive_errors_then_configured_lists_then_known_errors():
    assert category(BusinessError(), classify=lambda error, message: Category.POISON) == "poison"
    assert category(BusinessError(), classify=lambda error, message: None, poison=["Exception"]) == "business"
    assert category(ConnectionError(), business=["OSError"]) == "business"


def test_the_most_specific_listed_class_wins():
    lists = {"business": ["requests.RequestException"], "poison": ["requests.exceptions.Timeout"]}
    assert category(requests.ReadTimeout(), **lists) == "poison"
    assert category(requests.ConnectionError(), **lists) == "business"


def test_a_class_listed_twice_is_refused():
    with pytest.raises(ConfigError, match="Keep one"):
        failed(KeyError(), business=["KeyError"], poison=["KeyError"])


def test_a_broken_hook_costs_no_retries_and_shows_in_the_trace():
    [letter] = failed(KeyError(), classify=lambda error, message: 1 / 0).dead_letters
    assert (letter.attempts, letter.error_type) == (11, "KeyError")
    assert "ZeroDivisionError" in letter.stacktrace


def test_only_an_unrecognised_wrapper_is_classified_by_its_cause():
    assert category(caused(RuntimeError(), caused(Exception(), sqlite3.IntegrityError()))) == "business"
    assert category(caused(ValueError(), ConnectionError())) == "poison"


def test_a_cycle_of_causes_does_not_loop_for_ever():
    error = RuntimeError()
    assert category(caused(error, caused(RuntimeError(), error))) == "transient"


def test_a_group_is_classified_by_its_most_retryable_member():
    group = ExceptionGroup("inner", [BusinessError(), PoisonError()])
    assert category(group) == "poison"
    assert category(ExceptionGroup("outer", [group, TransientError()])) == "transient"


def test_without_details_only_the_type_of_an_error_is_kept():
    [letter] = failed(ValueError("card 4111"), details=False).dead_letters
    assert (letter.error_type, letter.stacktrace) == ("ValueError", "")
    assert {failure.message for failure in letter.message.history} == {""}


@pytest.mark.parametrize("padding", [0, 990, 1995, 2010])
def test_a_password_in_a_url_is_hidden_wherever_the_text_is_cut(padding):
    [letter] = failed(BusinessError("x" * padding + f" db://app:{'hunter2' * 9}@db/")).dead_letters
    assert "hunter" not in letter.error_message + letter.stacktrace


def test_a_huge_error_text_is_cut_and_leaves_room_for_the_frames():
    [letter] = failed(BusinessError("\x1bé" * 100_000)).dead_letters
    assert len(letter.error_message.encode()) <= 1024
    assert "\x1b" not in letter.error_message + letter.stacktrace
    assert "in __call__" in letter.stacktrace


def test_an_error_object_that_is_raised_again_shows_only_the_latest_call():
    [letter] = failed(ConnectionError()).dead_letters
    assert letter.stacktrace.count("in __call__") == 1
