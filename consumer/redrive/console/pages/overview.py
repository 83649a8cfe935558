"""Serves the first page, and the banners that the other pages ask for while they are open."""

import time

from aiohttp import web

from redrive.console.site import SITE
from redrive.core.model.snapshot import HoldCause
from redrive.ops.status.ladder import LadderStatus, blocked_sentences, forecast_sentences, hold_sentences

routes = web.RouteTableDef()


@routes.get("/")
async def overview(request: web.Request) -> web.Response:
    """Show the ladder with its forecast, the active actions, and the dead letters over time and by cause."""
    site, now = request.app[SITE], time.time()
    index, ladder = site.refresher.index, site.refresher.ladder.value
    width, buckets = index.timeline(now) if index else (0, [])
    outlook = _outlook(ladder, now) if ladder else []
    shown = {"ladder": ladder, "outlook": outlook, "operations": site.operations.active}
    return site.render(request, "overview", **shown, index=index, width=width, buckets=buckets)


@routes.get("/banners")
async def banners(request: web.Request) -> web.Response:
    """Return only the banners."""
    return request.app[SITE].render(request, "banners")


def _outlook(ladder: LadderStatus, now: float) -> list[str]:
    """Return what is held and the forecast. Open breakers are left out, because they have banners."""
    # A banner names only the stages that have records, so the sentences are compared without their stages.
    in_banners = {each.rpartition(" on ")[0] for each in hold_sentences(ladder, only=HoldCause.BREAKER)}
    holds = [each for each in hold_sentences(ladder) if each.rpartition(" on ")[0] not in in_banners]
    return [*holds, *blocked_sentences(ladder), *forecast_sentences(ladder, now)]
