"""Renders the console's templates, escaping every value."""

import time
from typing import Any

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from redrive.console.access.guard import Guard
from redrive.console.banners import banners
from redrive.console.links import root_of
from redrive.console.refresher import Refresher
from redrive.core.classify.fingerprint import cause_of
from redrive.core.model.dead_letter import Status
from redrive.core.model.errors import Category
from redrive.core.model.ladder import Reason
from redrive.core.util.text import clipped, printable
from redrive.core.util.units import format_duration, format_relative, format_time, to_datetime
from redrive.ops.base.display import bytes_text, error_line, letter_key
from redrive.ops.base.payloads import payload_views
from redrive.ops.changes.outcome import outcome_sentence
from redrive.ops.explain.explainer import explanation_sentences


class Renderer:
    """Renders a template to an HTML response. Each call counts as a page view for the refresher."""

    def __init__(self, refresher: Refresher, guard: Guard) -> None:
        self._refresher = refresher
        self._environment = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            # HTML escaping does not touch control characters, and some of them reorder the surrounding text.
            finalize=lambda value: printable(value, keep="\n\t") if type(value) is str else value,
        )
        self._environment.globals.update(
            refresher=refresher, guard=guard, names=refresher.context.names, cause_of=cause_of
        )
        self._environment.globals.update(banners=lambda: banners(refresher))
        self._environment.globals.update(Category=Category, Reason=Reason, Status=Status)
        self._environment.filters.update(
            number="{:,.0f}".format,
            duration=format_duration,
            timestamp=format_time,
            relative=lambda timestamp: format_relative(timestamp, time.time()),
            datetime=to_datetime,
            clipped=clipped,
            bytes_text=bytes_text,
            letter_key=letter_key,
            payload_views=lambda letter: payload_views(refresher.context, letter),
            error_line=error_line,
            sentence=outcome_sentence,
            sentences=explanation_sentences,
        )

    def __call__(self, request: web.Request, page: str, status: int = 200, /, **values: Any) -> web.Response:
        self._refresher.mark_viewed()
        text = self._environment.get_template(f"{page}.html").render(
            values, root=root_of(request), request=request
        )
        return web.Response(text=text, status=status, content_type="text/html")
