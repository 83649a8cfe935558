"""Holds what all of the console's pages share, and runs the pages that read from Kafka."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from redrive.config.model import Config
from redrive.console.access.guard import Guard
from redrive.console.commands import Commands
from redrive.console.links import redirect
from redrive.console.operation import Operation, Operations, Work
from redrive.console.refresher import Refresher
from redrive.console.rendering import Renderer
from redrive.ops.base.context import OpsContext, ProgressCallback
from redrive.ops.reading.lists import SearchCache

# The browser asks again every half second. After this long without a request, nobody wants the page.
_ABANDONED_AFTER = 15.0
# A page that was finished longer ago than this is read again, so that it is never shown out of date.
_FRESH_FOR = 3.0


@dataclass(frozen=True)
class Site:
    """The state of one console. A handler gets it with `request.app[SITE]`."""

    config: Config
    context: OpsContext
    guard: Guard
    refresher: Refresher
    operations: Operations
    render: Renderer
    command: Commands
    searches: SearchCache = field(default_factory=SearchCache)
    loading: dict[tuple[str, str], Operation] = field(default_factory=dict)
    """The pages that were not ready in time, by person and address."""

    def start_operation(
        self, request: web.Request, action: str, command: str, work: Work
    ) -> web.HTTPSeeOther:
        """Start an action in the background, and return the redirect to its page for the caller to raise.

        `command` is the command line that does the same, or is empty if there is none.
        """
        operation = self.operations.start(action, command, work, self.guard.person(request))
        return redirect(request, f"tasks/{operation.id}")


SITE = web.AppKey("site", Site)

Page = Callable[[Site, web.Request, ProgressCallback], web.Response]


def reads_kafka(wait: float = 2.5) -> Callable[[Page], Handler]:
    """Turn a blocking function that renders a page into a request handler that runs it as an operation.

    If the page is not ready within `wait` seconds, the handler answers with a page that shows the progress
    and asks for the same address again. The function keeps running meanwhile.
    """

    async def respond(page: Page, request: web.Request) -> web.StreamResponse:
        site, now = request.app[SITE], time.monotonic()
        for old, each in list(site.loading.items()):
            if now > min(each.ended_at + _FRESH_FOR, each.wanted_until):
                del site.loading[old]
        # Each request takes its operation out while it waits, because a response can be sent only once.
        key = (person := site.guard.person(request)), request.path_qs
        operation = site.loading.pop(key, None) or Operation(
            lambda each: page(site, request, each.report), person
        )
        operation.wanted_until = now + _ABANDONED_AFTER
        while operation.active and time.monotonic() < now + wait:
            await asyncio.sleep(0.005)
        if operation.error:
            raise operation.error
        if isinstance(operation.result, web.Response):
            return operation.result
        site.loading[key] = operation
        return site.render(request, "loading", 202, progress=operation.progress)

    return lambda page: partial(respond, page)
