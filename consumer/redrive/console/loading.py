"""Runs the pages that read from Kafka in the background, so that the console always answers at once."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps

from aiohttp import web
from aiohttp.typedefs import Handler

from redrive.console.site import SITE, Site
from redrive.ops.base.context import ProgressCallback

# The browser asks again every half second. After this long without a request, nobody wants the page.
_ABANDONED_AFTER = 15.0
# A page that was finished longer ago than this is read again, so that it is never shown out of date.
_FRESH_FOR = 3.0

Page = Callable[[Site, web.Request, ProgressCallback], web.Response]


class _Abandoned(BaseException):
    """Aborts a page that nobody waits for. It is not caught by `except Exception`."""


class Load:
    """One page that is being read on a thread of its own."""

    def __init__(self, page: Page, request: web.Request) -> None:
        self.progress = "", 0, 0
        self.asked_at = time.monotonic()
        self.response: Future[web.Response] = Future()
        self._finished_at = float("inf")
        # The thread is a daemon, because a call to an unreachable Kafka must not delay the console's exit.
        threading.Thread(target=self._run, args=[page, request], name="redrive-page", daemon=True).start()

    @property
    def expired(self) -> bool:
        """Whether the page is too old to show, or was abandoned."""
        return time.monotonic() > min(self._finished_at + _FRESH_FOR, self.asked_at + _ABANDONED_AFTER)

    def _run(self, page: Page, request: web.Request) -> None:
        try:
            self.response.set_result(page(request.app[SITE], request, self._report))
        except _Abandoned:
            pass
        except Exception as error:
            self.response.set_exception(error)
        self._finished_at = time.monotonic()

    def _report(self, what: str, done: int, total: int) -> None:
        self.progress = what, done, total
        if self.expired:
            raise _Abandoned


LOADS = web.AppKey("loads", dict[str, Load])


def reads_kafka(wait: float = 2.5) -> Callable[[Page], Handler]:
    """Turn a blocking function that renders a page into a request handler.

    If the page is not ready within `wait` seconds, the handler answers with a page that shows the progress
    and asks for the same address again. The function keeps running meanwhile.
    """

    def decorate(page: Page) -> Handler:
        @wraps(page)
        async def handler(request: web.Request) -> web.Response:
            site, loads = request.app[SITE], request.app[LOADS]
            for old in [key for key, load in loads.items() if load.expired]:
                del loads[old]
            # Each request takes its load out while it waits, because a response can be sent only once.
            key = f"{site.guard.person(request)} {request.path_qs}"
            load = loads.pop(key, None) or Load(page, request)
            load.asked_at = time.monotonic()
            if await _finishes(load.response, wait):
                return load.response.result()
            loads[key] = load
            return site.render(request, "loading", 202, progress=load.progress)

        return handler

    return decorate


async def _finishes(future: Future[web.Response], timeout: float) -> bool:
    """Wait for a future without cancelling it, and return whether it finished in time."""
    deadline = time.monotonic() + timeout
    while not future.done() and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    return future.done()
