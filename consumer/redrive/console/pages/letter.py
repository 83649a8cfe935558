"""Serves the page of one dead letter, and its payload as a file."""

import asyncio
import re

from aiohttp import web

from redrive.adapters.formats.codec import brief_registry_wait
from redrive.console.site import SITE, Site, reads_kafka
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.message import Message
from redrive.ops.base.context import OpsContext, ProgressCallback
from redrive.ops.base.display import letter_key
from redrive.ops.base.payloads import WITHHELD, NotEditable, decoding_problem, editor_text, text_digest
from redrive.ops.history import entries_by_letter
from redrive.ops.reading.blockers import Blockers
from redrive.ops.reading.snapshot import read_letter

routes = web.RouteTableDef()

# A longer key could exceed the server's limit on a request's first line, once it is percent-encoded.
_MAX_LINKED_KEY = 500


@routes.get("/letters/{id}")
@reads_kafka()
def letter_page(site: Site, request: web.Request, progress: ProgressCallback) -> web.Response:
    """Show one dead letter in full."""
    context = site.context
    with brief_registry_wait():
        letter = read_letter(context, request.match_info["id"])
        shown = context.shown(letter)
        return site.render(
            request,
            "letter",
            letter=shown,
            # The payload is left out, because decoding it fails while the registry is unavailable.
            message=Message(None, None, shown.record, shown.envelope),
            actions=entries_by_letter(context)(letter),
            behind=Blockers(context.with_progress(progress)).count_behind(letter),
            payload_problem=decoding_problem(letter),
            findable_key=_findable_key(context, shown),
            command=site.command("dlq show", {}, letter.id),
            **_editor(context, letter),
        )


@routes.get("/letters/{id}/payload")
async def download(request: web.Request) -> web.Response:
    """Send the payload's exact bytes as a file."""
    context = request.app[SITE].context
    if context.redaction.paths("value"):
        raise web.HTTPConflict(text=WITHHELD)
    # A download has no page that could show progress, so the browser waits for it.
    letter = await asyncio.to_thread(read_letter, context, request.match_info["id"])
    if letter.record.value is None:
        raise web.HTTPConflict(text=f"{letter.id} is a tombstone, so it has no payload to download.")
    name = re.sub(r"[^A-Za-z0-9_-]", "-", letter.id)[-200:]
    return web.Response(
        body=letter.record.value,
        content_type="application/octet-stream",
        headers={"Content-Disposition": f'attachment; filename="{name}.bin"'},
    )


def _editor(context: OpsContext, letter: FailedRecord) -> dict[str, str]:
    """Return the values for `editor.html`, or the reason why there is no editor."""
    try:
        text = editor_text(context, letter)
    except NotEditable as error:
        return {"not_editable": str(error)}
    return {"text": text, "digest": text_digest(text)}


def _findable_key(context: OpsContext, letter: FailedRecord) -> str:
    """Return the key to search for, or nothing if it is masked, or if its text is not the key itself."""
    key, text = letter.record.key, letter_key(letter)
    if not key or context.redaction.paths("key") or len(text) > _MAX_LINKED_KEY:
        return ""
    return text if "\\" not in text or text.encode() == key else ""
