"""Reports each dead letter to Sentry as one event.

The event is built here and not by `capture_exception`. The SDK would read every frame's local variables,
which hold the payload, and it trusts the attributes of the user's exceptions.
"""

import functools
import linecache
import os
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor

from redrive.core.model.dead_letter import DeadLetter, unwrap
from redrive.core.model.failure import MESSAGE_LIMIT
from redrive.core.util.error_text import without_values
from redrive.core.util.exceptions import (
    context_of,
    direct_cause,
    hides_context,
    members_of,
    name_of,
    text_of,
    traceback_of,
)
from redrive.core.util.stack_trace import chain_mask
from redrive.core.util.text import Mask, excerpt

_MAX_EXCEPTIONS = 20
_MAX_FRAMES = 100
_CONTEXT_LINES = 5
_FLUSH_TIMEOUT = 2.0


class Reporter:
    """Sends events through the client that the program has set up.

    `details` is the value of `errors.details` for each handler's name, and `masks` builds the mask for its
    errors. `warn` logs a warning. `is_redacting` says whether the `redact` setting is in use.
    """

    def __init__(
        self,
        group: str,
        details: Mapping[str, bool],
        masks: Mapping[str, Callable[..., Mask]],
        warn: Callable[[str], None],
        is_redacting: bool,
    ) -> None:
        self._group = group
        self._details = details
        self._masks = masks
        self._warn = warn
        self._is_redacting = is_redacting
        _ignore_dead_letter_log_lines()

    def start(self) -> None:
        """Set up a client from `SENTRY_DSN`, if neither the user's modules nor the lifespan have set one."""
        # `sentry_sdk.init()` without a DSN makes a client that has no transport, and sends nothing.
        if sentry_sdk.is_initialized() and sentry_sdk.get_client().transport is not None:
            return
        if os.environ.get("SENTRY_DSN"):
            # The SDK's own integrations patch other libraries, which is not safe while handlers run.
            sentry_sdk.init(default_integrations=False)
        else:
            self._warn("Sentry is not set up, so it gets no dead letters. Set SENTRY_DSN.")

    def report(self, letter: DeadLetter, error: BaseException | None) -> None:
        """Send the event for one dead letter."""
        event = self._event(letter, error)
        # The SDK drops an event whose exception object it has seen, and a whole batch can share one. So the
        # SDK's filters get a substitute of the same class, and `before_send` gets the real exception.
        hint = {} if error is None else {"exc_info": (type(error), Exception(), None)}

        def finish(event: Any, hint: dict[str, Any]) -> Any:
            if error is not None:
                hint["exc_info"] = type(error), error, traceback_of(error)
            # These two come from the calling thread and not from the failed call, and may quote any payload.
            event.pop("breadcrumbs", None)
            event.pop("request", None)
            return event

        with sentry_sdk.new_scope() as scope:
            scope.add_event_processor(finish)
            sentry_sdk.capture_event(event, hint)

    def flush(self) -> None:
        """Wait briefly until the client has sent its events."""
        sentry_sdk.flush(_FLUSH_TIMEOUT)

    def _event(self, letter: DeadLetter, error: BaseException | None) -> Any:
        failed = unwrap(letter)
        envelope = failed.envelope
        origin = envelope.origin
        tags = {
            "group": self._group,
            "handler": letter.handler,
            "topic": origin.topic,
            "category": letter.category.value,
            "reason": letter.reason.value,
        }
        place = {"origin": str(origin), "attempt": letter.attempts, "dead_letter": letter.id}
        event: dict[str, Any] = {
            "level": "error",
            "tags": {f"redrive.{name}": str(value) for name, value in (tags | place).items()},
            "contexts": {"redrive": tags | place | {"replays": envelope.replays}},
        }
        details = self._details.get(letter.handler, all(self._details.values()))
        if details and error is not None:
            mask_for = self._masks.get(letter.handler)
            mask = mask_for(failed.decoders, [failed.record]) if mask_for else without_values
            values = _exception_values(error, chain_mask(mask))
            if self._is_redacting:
                # Only the dead letter's own texts are masked. Its stack trace has those of the causes.
                for value in values:
                    value["value"] = letter.error_message if value is values[-1] else ""
                event["contexts"]["redrive"]["stacktrace"] = letter.stacktrace
        else:
            values = [{"type": letter.error_type, "value": letter.error_message if details else ""}]
        if "stacktrace" not in values[-1]:
            # Without frames, Sentry would put the same error of every handler into one issue.
            event["fingerprint"] = ["{{ default }}", self._group, letter.handler]
        return event | {"exception": {"values": values}}


@functools.cache
def _ignore_dead_letter_log_lines() -> None:
    """Keep the SDK's logging integration from making a second event. Redrive's other errors still get one."""

    def process(event: Any, hint: dict[str, Any]) -> Any:
        record = hint.get("log_record")
        is_repeat = record and record.name == "redrive" and str(record.msg).startswith("Dead-lettering")
        return None if is_repeat else event

    add_global_event_processor(process)


def _exception_values(root: BaseException, mask: Mask) -> list[dict[str, Any]]:
    """Describe the error, its causes and the members of its groups. Sentry wants the error itself last."""
    found: list[tuple[BaseException, dict[str, Any]]] = [(root, {"type": "redrive"})]
    values = []
    for number, (error, mechanism) in enumerate(found):
        for source, linked in _linked_errors(error):
            if len(found) < _MAX_EXCEPTIONS and all(linked is not each for each, _ in found):
                found.append((linked, {"type": "chained", "source": source, "parent_id": number}))
        mechanism |= {"handled": False, "exception_id": number, "is_exception_group": bool(members_of(error))}
        value: dict[str, Any] = {
            "type": name_of(type(error), "__qualname__"),
            "value": excerpt(mask(text_of(error)), MESSAGE_LIMIT),
            "mechanism": mechanism,
        }
        if (module := name_of(type(error), "__module__")) != "builtins":
            value["module"] = module
        if frames := list(traceback.walk_tb(traceback_of(error)))[-_MAX_FRAMES:]:
            value["stacktrace"] = {"frames": [_frame(frame, line) for frame, line in frames]}
        values.append(value)
    return values[::-1]


def _linked_errors(error: BaseException) -> list[tuple[str, BaseException]]:
    links = [
        ("__cause__", direct_cause(error)),
        ("__context__", None if hides_context(error) else context_of(error)),
        *((f"exceptions[{index}]", each) for index, each in enumerate(members_of(error)[:_MAX_EXCEPTIONS])),
    ]
    return [(source, linked) for source, linked in links if linked is not None]


def _frame(frame: FrameType, line: int | None) -> dict[str, Any]:
    path = frame.f_code.co_filename
    described: dict[str, Any] = {
        "abs_path": path,
        "filename": path.removeprefix(f"{sentry_sdk.get_client().options.get('project_root')}{os.sep}"),
        "module": text_of(frame.f_globals.get("__name__", "")),
        "function": frame.f_code.co_name,
        "lineno": line,
    }
    if line and _sends_source() and line <= len(lines := linecache.getlines(path)):
        start = max(line - 1 - _CONTEXT_LINES, 0)
        described["pre_context"] = [without_values(text.rstrip()) for text in lines[start : line - 1]]
        described["context_line"] = without_values(lines[line - 1].rstrip())
        described["post_context"] = [
            without_values(text.rstrip()) for text in lines[line : line + _CONTEXT_LINES]
        ]
    return described


def _sends_source() -> bool:
    """Return whether the client may send source code. Versions 2 and 3 of the SDK name that differently."""
    options = sentry_sdk.get_client().options
    collection = options.get("data_collection") or {}
    return bool(options.get("include_source_context", True) and collection.get("frame_context_lines", True))
