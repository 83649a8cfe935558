"""Starts the actions on dead letters. Each one previews, asks for confirmation and then acts."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from aiohttp import web

from redrive.config.model import Config
from redrive.config.section import config_error
from redrive.console import forms
from redrive.console.operation import Operation
from redrive.console.site import SITE
from redrive.core.model.dead_letter import unwrap
from redrive.core.model.errors import ConfigError, RedriveError, TransientError
from redrive.ops.api import DeadLetters
from redrive.ops.base.context import OpsContext
from redrive.ops.base.payloads import edited_payload, text_digest
from redrive.ops.changes.outcome import Consent, Outcome
from redrive.ops.history import entries_by_letter
from redrive.ops.reading.snapshot import read_letter
from redrive.ops.replay.options import checked_canary, checked_rate
from redrive.ops.selection.filters import Filters

routes = web.RouteTableDef()

_REPLAY_OPTIONS = "rate", "canary", "max-failed", "skip-superseded", "max-replays", "note"
_DISCARD_OPTIONS = ("note",)
_SWITCHES = "canary", "skip-superseded"
_MAX_CHARACTERS = 1000


class _OptionsForm:
    """The options that `replay_options.html` has set. Each field is named after its command-line flag.

    Attributes:
        chosen: The text of each field that is not empty.
        problems: The message for each field whose text cannot be used.
        arguments: The keyword arguments for `DeadLetters.replay` or `DeadLetters.discard`.
    """

    def __init__(self, form: Mapping[str, Any], names: tuple[str, ...]) -> None:
        self.chosen = forms.typed_fields(form, names)
        self.problems: dict[str, str] = {}
        self.arguments: dict[str, Any] = {}
        for name, text in self.chosen.items():
            try:
                self.arguments[name.replace("-", "_")] = self._value(name, text)
            except ConfigError as error:
                self.problems[name] = forms.field_message(error, name)

    @property
    def flags(self) -> list[str]:
        """The same options for the command line."""
        return [
            part
            for name, text in self.chosen.items()
            for part in ([f"--{name}"] if name in _SWITCHES else [f"--{name}", text])
        ]

    def _value(self, name: str, text: str) -> object:
        if len(text) > _MAX_CHARACTERS:
            raise config_error("", name, f"is longer than the limit of {_MAX_CHARACTERS:,} characters.")
        if name in _SWITCHES:
            return True
        if name == "max-replays":
            if not text.isdecimal() or int(text) < 1:
                raise config_error("", name, "must be a whole number of at least 1.")
            return int(text)
        if name == "max-failed" and "canary" not in self.chosen:
            raise config_error("", name, "has no effect without a canary. Tick Canary, or clear it.")
        checks: dict[str, Callable[[str], object]] = {
            "rate": checked_rate,
            "max-failed": partial(checked_canary, True, timeout=None),
            "note": lambda note: Consent(note=note),
        }
        checks[name](text)
        return text


@routes.post("/replay")
async def replay(request: web.Request) -> web.Response:
    """Start a replay of the selected dead letters, or of one with an edited payload."""
    site = request.app[SITE]
    form, fields, ids = await _read_selection(request)
    options, filters, payload = _OptionsForm(form, _REPLAY_OPTIONS), forms.filters(fields, ids), None
    if _is_edited(form):
        if ids is None or len(ids) != 1:
            raise ConfigError("An edited payload is for one dead letter.")
        try:
            payload = await asyncio.to_thread(_encode_edit, site.config, ids[0], str(form["payload"]))
        except (RedriveError, TransientError) as error:
            options.problems["payload"] = str(error)
    if options.problems:
        return await _ask_again(request, "Replay", options.problems)

    runs: set[str] = set()

    def command(*flags: str) -> str:
        """No command line sends an edit."""
        text = site.command("dlq replay", fields, *(ids or ()), *options.flags, *flags, "--wait")
        return text if payload is None else ""

    def work(operation: Operation, *, check: bool = True) -> object:
        def confirm(outcome: Outcome) -> bool:
            if outcome.maybe_superseded:
                operation.unchecked = command("--no-check-superseded"), partial(work, check=False)
            if payload is not None and outcome.selected:
                outcome.notes.insert(0, "This replay sends your edit, and not the original payload.")
            return operation.confirm(outcome)

        transform = None if payload is None else lambda _: payload
        with DeadLetters(site.config, progress=operation.report) as letters:
            rest = _without_sent(site.context, filters, set(runs))
            runs.add(operation.id)
            return letters.replay(
                confirm=confirm,
                wait=True,
                transform=transform,
                check_superseded=check,
                **options.arguments,
                **rest,
            )

    raise site.start_operation(request, "Replay", command(), work)


@routes.post("/discard")
async def discard(request: web.Request) -> web.Response:
    """Start discarding the selected dead letters."""
    site = request.app[SITE]
    form, fields, ids = await _read_selection(request)
    options, filters = _OptionsForm(form, _DISCARD_OPTIONS), forms.filters(fields, ids)
    if options.problems:
        return await _ask_again(request, "Discard", options.problems)

    def work(operation: Operation) -> object:
        with DeadLetters(site.config, progress=operation.report) as letters:
            return letters.discard(confirm=operation.confirm, **options.arguments, **filters)

    command = site.command("dlq discard", fields, *(ids or ()), *options.flags)
    raise site.start_operation(request, "Discard", command, work)


async def _read_selection(request: web.Request) -> tuple[Any, dict[str, str], list[str] | None]:
    """Return the form, its filter fields and the ticked ids. The ids are `None` for "all that match"."""
    form = await request.post()
    if request.query.get("scope") == "all":
        return form, forms.filter_fields(form), None
    if not (ids := [str(id) for id in form.getall("id", [])]):
        raise ConfigError("No dead letter is ticked. Tick some, or use the button for all that match.")
    return form, {name: text for name, text in forms.filter_fields(form).items() if name == "status"}, ids


def _without_sent(context: OpsContext, filters: Filters, runs: set[str]) -> Filters:
    """Leave out what earlier runs of a replay sent. With a status such as `all`, those still match."""
    if not runs:
        return filters
    entries = entries_by_letter(context)
    return {
        **filters,
        "filter": lambda letter: all(each.command not in runs for each in entries(unwrap(letter))),
    }


def _is_edited(form: Any) -> bool:
    """The editor's text cannot give back every payload, so an untouched text means the original bytes."""
    return "payload" in form and text_digest(str(form["payload"])) != form.get("digest")


def _encode_edit(config: Config, id: str, text: str) -> bytes:
    # A codec remembers which schema is its subject's latest, so each edit gets a new one.
    with OpsContext(config) as context:
        return edited_payload(context, read_letter(context, id), text)


async def _ask_again(request: web.Request, action: str, problems: dict[str, str]) -> web.Response:
    """Show the form again as it was sent, with each message beside its field. This needs no Kafka."""
    form, fields, ids = await _read_selection(request)
    editor = (
        {"text": str(form["payload"]), "digest": str(form.get("digest", ""))} if "payload" in form else {}
    )
    return request.app[SITE].render(
        request,
        "action_form",
        400,
        action=action,
        fields=fields,
        ids=ids,
        chosen=_OptionsForm(form, _REPLAY_OPTIONS).chosen,
        problems=problems,
        **(editor if action == "Replay" else {}),
    )
