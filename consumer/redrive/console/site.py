"""Defines `Site`, which holds what all of the console's pages share."""

from dataclasses import dataclass, field

from aiohttp import web

from redrive.config.model import Config
from redrive.console.access.guard import Guard
from redrive.console.commands import Commands
from redrive.console.links import redirect
from redrive.console.refresher import Refresher
from redrive.console.rendering import Renderer
from redrive.console.tasks import Tasks, Work
from redrive.ops.base.context import OpsContext
from redrive.ops.reading.search_cache import SearchCache


@dataclass(frozen=True)
class Site:
    """The state of one console. A handler gets it with `request.app[SITE]`."""

    config: Config
    context: OpsContext
    guard: Guard
    refresher: Refresher
    tasks: Tasks
    render: Renderer
    command: Commands
    searches: SearchCache = field(default_factory=SearchCache)

    def start_task(self, request: web.Request, action: str, command: str, work: Work) -> web.HTTPSeeOther:
        """Start an action in the background, and return the redirect to its page for the caller to raise.

        `command` is the command line that does the same, or is empty if there is none.
        """
        task = self.tasks.start(action, command, work, self.guard.person(request))
        return redirect(request, f"tasks/{task.id}")


SITE = web.AppKey("site", Site)
