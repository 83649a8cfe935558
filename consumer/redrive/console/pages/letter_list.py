"""Serves the list of dead letters, and the explanation of one cause."""

from typing import Any

from aiohttp import web

from redrive.console import forms
from redrive.console.paging import page_of
from redrive.console.site import Site, reads_kafka
from redrive.ops.api import DeadLetters
from redrive.ops.base.context import ProgressCallback
from redrive.ops.reading.lists import Row, SearchIncomplete
from redrive.ops.selection.filters import Selection

routes = web.RouteTableDef()


@routes.get("/letters")
@reads_kafka(wait=0.45)
def letter_list(site: Site, request: web.Request, progress: ProgressCallback) -> web.Response:
    """Show one page of the dead letters that match the filters in the query string."""
    context = site.refresher.context
    fields, errors = forms.checked_fields(context, request.query, forms.FILTERS)
    index = site.refresher.index if errors else site.refresher.current_index(progress)
    shown: dict[str, Any] = {"index": index, "fields": fields, "errors": errors, "page": None, "problem": ""}
    if errors or index is None:
        return site.render(request, "letters", 400 if errors else 200, **shown)
    content = forms.filters({name: text for name, text in fields.items() if name in ("error", "where")})
    try:
        is_search = "error" in fields or "where" in fields
        matches = index.search(site.searches, content, progress) if is_search else None
    except SearchIncomplete as error:
        return site.render(request, "letters", 503, **shown | {"problem": str(error)})
    page = page_of(
        index.select(Selection(context, forms.filters(fields)), matches), Row.newest_first, request.query
    )
    shown |= {"page": page, "entries": index.entries(page.rows), "command": site.command("dlq list", fields)}
    return site.render(request, "letters", **shown)


@routes.get("/causes/{cause}")
@reads_kafka(wait=0.4)
def cause_page(site: Site, request: web.Request, progress: ProgressCallback) -> web.Response:
    """Show when a cause began, and what sets its dead letters apart. `status` chooses which of them."""
    fields = {"cause": request.match_info["cause"], **forms.typed_fields(request.query, ["status"])}
    with DeadLetters(site.config, progress=progress) as letters:
        explanation = next(iter(letters.explain(**forms.filters(fields))), None)
    command = site.command("dlq explain", fields)
    return site.render(request, "cause", fields=fields, explanation=explanation, command=command)
