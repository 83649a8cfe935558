"""Defines the console's routes, and starts and stops its web server."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from redrive.adapters.handlers.event_loop import EventLoop
from redrive.adapters.kafka.clients import Clients
from redrive.config.model import Config
from redrive.config.values import Address
from redrive.console.actions import Actions
from redrive.console.forms import MAX_FORM_BYTES, read_form
from redrive.console.guard import COOKIE, Guard
from redrive.console.pages import Pages
from redrive.console.refresher import Refresher
from redrive.console.rendering import Renderer
from redrive.console.tasks import Tasks
from redrive.core.model.errors import ConfigError, RedriveError
from redrive.ops.dlq.api import DeadLetters


@contextmanager
def serving(
    config: Config,
    address: Address,
    *,
    token: str | None = None,
    hosts: Iterable[str] = (),
    read_only: bool = False,
) -> Iterator[str]:
    """Serve the console in the background for the duration of a `with` block, and yield its URL.

    `token` is the sign-in token, and `hosts` lists additional host names to accept. Raises `RedriveError`
    if it cannot listen on the address.
    """
    guard = Guard(address, token, hosts, read_only=read_only)
    Clients(config).require_address()
    letters, refresher, tasks = DeadLetters(config), Refresher(config), Tasks()

    async def start() -> web.AppRunner:
        runner = web.AppRunner(
            _application(config, guard, letters, refresher, tasks), access_log=None, shutdown_timeout=1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise RedriveError(
                f"Cannot listen on {address}: {error.strerror}. Choose another --listen."
            ) from None
        return runner

    with letters, closing(EventLoop()) as events:
        runner = events.wait_for(start())
        refresher.start()
        try:
            yield f"http://{address._replace(port=runner.addresses[0][1])}"
        finally:
            refresher.stop()
            events.wait_for(runner.cleanup())
            tasks.stop()


def _application(
    config: Config, guard: Guard, letters: DeadLetters, refresher: Refresher, tasks: Tasks
) -> web.Application:
    render = Renderer(refresher, guard)
    pages, actions = Pages(config, letters, refresher, tasks, render), Actions(config, tasks)

    @web.middleware
    async def guard_and_render_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Check access before every route, and show Redrive's errors as a page."""
        await guard.admit(request)
        try:
            return await handler(request)
        except RedriveError as error:
            return render("problem", 400 if isinstance(error, ConfigError) else 409, text=str(error))
        except web.HTTPNotFound:
            return render("problem", 404, text="There is no such page.")

    async def login(request: web.Request) -> web.Response:
        if request.method != "POST":
            return render("login", wrong=False)
        if not guard.accepts(str((await read_form(request)).get("token", ""))):
            return render("login", 401, wrong=True)
        response = web.HTTPSeeOther("/")
        secure = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(COOKIE, guard.session, httponly=True, samesite="Strict", secure=secure)
        raise response

    async def liveness(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application(middlewares=[guard_and_render_errors], client_max_size=MAX_FORM_BYTES)
    app.on_response_prepare.append(guard.add_headers)
    app.add_routes(
        [
            web.get("/", pages.overview),
            web.get("/letters", pages.letters),
            web.get("/letters/{id}", pages.letter),
            web.get("/tasks/{id}", pages.task),
            web.post("/tasks/{id}", actions.answer),
            web.post("/replay", actions.replay),
            web.post("/discard", actions.discard),
            web.post("/run-now", actions.run_now),
            web.get("/login", login),
            web.post("/login", login),
            web.get("/livez", liveness),
            web.static("/static", Path(__file__).parent / "static"),
        ]
    )
    return app
