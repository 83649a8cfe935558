"""Tests what a handler's result means."""

import asyncio
from concurrent.futures import Future
from subprocess import CompletedProcess

import httpx
import pytest

from redrive import BusinessError, Defer
from redrive.testing import Harness
from tests.unit.adapters.handlers.test_hostile_errors import BATCH, STYLES, in_style, letters


def response(status):
    return httpx.Response(status, request=httpx.Request("POST", "http://erp.test/"))


def failed_future():
    future = Future()
    future.set_exception(BusinessError())
    return future


@pytest.mark.parametrize("settings", [{}, BATCH], ids=["single", "batch"])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("result", "category"),
    [
        (BusinessError, "business"),
        (ConnectionError, "transient"),
        (lambda: [BusinessError()], "business"),
        (failed_future, "business"),
        (lambda: response(503), "transient"),
        (lambda: CompletedProcess("convert", 1), "transient"),
        (lambda: BusinessError, "poison"),
        (lambda: False, "poison"),
        (lambda: [False], "poison"),
        (lambda: [Future()], "poison"),
        (lambda: map(print, [1]), "poison"),
    ],
)
def test_a_result_that_reports_or_hides_a_failure_is_that_failure(result, category, style, settings):
    [letter] = letters({"call": in_style(style, lambda _: result()), **settings})
    assert letter.category == category


@pytest.mark.parametrize("result", [True, 0, "", [], {"active": False}, iter([]), response(200)])
def test_any_other_result_is_a_success(result):
    assert letters(lambda _: result) == []


def test_errors_that_gather_returns_fail_the_message():
    async def reject():
        raise BusinessError

    async def handle(_):
        return asyncio.gather(reject(), asyncio.sleep(0), reject(), return_exceptions=True)

    assert [letter.category for letter in letters(handle)] == ["business"]


def test_a_returned_deferral_defers():
    harness = Harness(lambda _: Defer("1h"))
    harness.send({})
    assert (len(harness.waiting), harness.failures) == (1, [])


@pytest.mark.parametrize("style", STYLES)
def test_middleware_sees_a_returned_error_as_a_raised_one(style):
    seen = []

    def transaction(_):
        try:
            yield
        except BusinessError:
            seen.append("rolled back")

    [letter] = letters(in_style(style, lambda _: BusinessError()), middleware=[transaction])
    assert (letter.category, seen) == ("business", ["rolled back"])
