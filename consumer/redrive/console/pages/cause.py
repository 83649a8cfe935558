"""Serves the explanation of one cause."""

from aiohttp import web

from redrive.console.forms import filters, typed_fields
from redrive.console.loading import reads_kafka
from redrive.console.site import Site
from redrive.ops.api import DeadLetters
from redrive.ops.base.context import ProgressCallback

routes = web.RouteTableDef()


@routes.get("/causes/{cause}")
@reads_kafka(wait=0.4)
def cause_page(site: Site, request: web.Request, progress: ProgressCallback) -> web.Response:
    """Show when a cause began, and what sets its dead letters apart. `status` chooses which of them."""
    fields = {"cause": request.match_info["cause"], **typed_fields(request.query, ["status"])}
    with DeadLetters(site.config, progress=progress) as letters:
        explanation = next(iter(letters.explain(**filters(fields))), None)
    command = site.command("dlq explain", fields)
    return site.render(request, "cause", fields=fields, explanation=explanation, command=command)
