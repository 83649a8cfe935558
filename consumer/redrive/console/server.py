"""Starts and stops the console's web server."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web

from redrive.adapters.handlers.event_loop import EventLoop
from redrive.adapters.kafka.clients import Clients
from redrive.config.model import Config
from redrive.config.values import Address
from redrive.console.access.guard import Guard
from redrive.console.access.middleware import guard_and_render_errors
from redrive.console.commands import Commands, Flags
from redrive.console.forms import MAX_FORM_BYTES
from redrive.console.loading import LOADS
from redrive.console.pages import (
    cause,
    controls,
    find,
    history,
    letter,
    letter_actions,
    letter_list,
    overview,
    retries,
    sign_in,
    task,
)
from redrive.console.refresher import Refresher
from redrive.console.rendering import Renderer
from redrive.console.site import SITE, Site
from redrive.console.tasks import Tasks
from redrive.core.model.errors import RedriveError
from redrive.ops.base.context import OpsContext

_PAGES = (
    overview,
    letter_list,
    letter,
    letter_actions,
    retries,
    find,
    cause,
    history,
    controls,
    task,
    sign_in,
)


@contextmanager
def serving(
    config: Config,
    address: Address,
    *,
    token: str | None = None,
    hosts: Iterable[str] = (),
    read_only: bool = False,
    user_header: str | None = None,
    flags: Flags = (),
    clock: Callable[[], float] = time.time,
) -> Iterator[str]:
    """Serve the console in the background for the duration of a `with` block, and yield its URL.

    `token` is the sign-in token, and `hosts` lists additional host names to accept. `user_header` is as in
    `Guard`. `flags` are added to the commands that pages show, and `clock` decides when sign-ins expire.
    Raises `RedriveError` if it cannot listen on the address.
    """
    guard = Guard(address, token, hosts, read_only=read_only, user_header=user_header, clock=clock)
    Clients(config).require_address()
    context, refresher, tasks = OpsContext(config), Refresher(config), Tasks()
    site = Site(config, context, guard, refresher, tasks, Renderer(refresher, guard), Commands(config, flags))

    async def start() -> web.AppRunner:
        runner = web.AppRunner(_application(site), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise RedriveError(
                f"Cannot listen on {address}: {error.strerror}. Choose another --listen."
            ) from None
        return runner

    with context, closing(EventLoop()) as events:
        runner = events.wait_for(start())
        refresher.start()
        try:
            yield f"http://{address._replace(port=runner.addresses[0][1])}"
        finally:
            refresher.stop()
            events.wait_for(runner.cleanup())
            tasks.stop()


def _application(site: Site) -> web.Application:
    app = web.Application(middlewares=[guard_and_render_errors], client_max_size=MAX_FORM_BYTES)
    app[SITE], app[LOADS] = site, {}
    app.on_response_prepare.append(site.guard.add_headers)
    app.add_routes([web.get("/livez", _liveness), web.static("/static", Path(__file__).parent / "static")])
    for module in _PAGES:
        app.add_routes(module.routes)
    return app


async def _liveness(_request: web.Request) -> web.Response:
    return web.Response(text="ok\n")
