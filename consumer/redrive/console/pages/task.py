"""Serves the page of a running or finished action, and takes its confirmation."""

from aiohttp import web

from redrive.console.links import redirect
from redrive.console.loading import reads_kafka
from redrive.console.site import SITE, Site
from redrive.ops.base.context import ProgressCallback
from redrive.ops.history import read_command

routes = web.RouteTableDef()

_LETTERS, _RETRIES = ("dead letter", "dead letters"), ("retry", "retries")
# For each action, what it acts on and what has then happened to those.
_WORDS = {
    "replay": (_LETTERS, "replayed"),
    "discard": (_LETTERS, "discarded"),
    "run-now": (_RETRIES, "ordered to run now"),
    "dead-letter": (_RETRIES, "ordered to the DLQ"),
}


@routes.get("/tasks/{id}")
async def task_page(request: web.Request) -> web.StreamResponse:
    """Show a task's preview, progress or result."""
    site = request.app[SITE]
    if (task := site.tasks.by_id.get(request.match_info["id"])) is None:
        return await _forgotten_task(request)
    nouns, verb = _words(task.action)
    return site.render(request, "task", task=task, nouns=nouns, verb=verb)


@routes.post("/tasks/{id}")
async def answer(request: web.Request) -> web.Response:
    """Confirm, cancel or repeat a task, and redirect to its page."""
    site, form = request.app[SITE], await request.post()
    if task := site.tasks.by_id.get(request.match_info["id"]):
        if form.get("answer") == "again" and not task.active:
            raise site.start_task(request, task.action, task.command, task.work)
        task.answer(proceed=form.get("answer") == "yes")
    raise redirect(request, "" if "from_overview" in form else request.rel_url.raw_path[1:])


@reads_kafka()
def _forgotten_task(site: Site, request: web.Request, _progress: ProgressCallback) -> web.Response:
    """Show what the ledger says about a task that this process does not know, as after a restart."""
    item = read_command(site.refresher.context, request.match_info["id"])
    verb = _words(item.action)[1] if item else ""
    return site.render(request, "forgotten_task", item=item, verb=verb)


def _words(action: str) -> tuple[tuple[str, str], str]:
    return _WORDS.get(action.lower().replace(" ", "-"), (("record", "records"), "changed"))
