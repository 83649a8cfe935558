"""Builds the request headers that depend on the message."""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from redrive.core.model.message import Message
from redrive.core.util.text import quote_header

_MAX_HEADER_BYTES = 1024
_PRINTABLE = re.compile(rb"[ -~]*")
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")
_TRACESTATE = re.compile(rb"[ -~]{1,512}")


def producer_headers(
    message: Message[Any], forwarded: Sequence[str], *, is_converted: bool
) -> dict[str, str]:
    """Return the headers that pass on what the producer wrote: a CloudEvent's, and those in `forwarded`.

    The names are in lower case. If the body `is_converted` to JSON, the event's content type is left out,
    because it describes the original bytes.
    """
    last = {name.lower(): value for name, value in message.headers}
    given = {name: value for name, value in last.items() if value is not None}
    headers = {name: _forwarded_value(given[name]) for name in map(str.lower, forwarded) if name in given}
    if not is_converted and (content_type := _event_content_type(given)):
        headers["content-type"] = _forwarded_value(content_type.strip())
    return headers | _attribute_headers(given)


def _event_content_type(headers: Mapping[str, bytes]) -> bytes | None:
    """Return the content type that a CloudEvent states, or None if it states none or the record is no event.

    `headers` are the record's, with their names in lower case.
    """
    if _is_structured(headers):
        return headers["content-type"]
    if "ce_specversion" in headers:
        # Some producers write datacontenttype like any other attribute.
        return headers.get("content-type") or headers.get("ce_datacontenttype")
    return None


def _attribute_headers(headers: Mapping[str, bytes]) -> dict[str, str]:
    """Return the HTTP headers of a CloudEvent in binary mode. Any other record has none."""
    # A structured event may repeat its attributes as headers. They are left out, because some SDKs take any
    # request with a ce- header for binary mode.
    if "ce_specversion" not in headers or _is_structured(headers):
        return {}
    # Encoding leaves a valid attribute name as it is, and keeps an invalid one from breaking the request.
    return {
        f"ce-{quote(name.removeprefix('ce_'), safe='')}": quote_header(value)
        for name, value in headers.items()
        if name.startswith("ce_") and name != "ce_datacontenttype"
    }


def _is_structured(headers: Mapping[str, bytes]) -> bool:
    return headers.get("content-type", b"").lower().startswith(b"application/cloudevents")


def _forwarded_value(data: bytes) -> str:
    """Return a value unchanged if HTTP can carry it, and percent-encoded otherwise."""
    # A server strips the spaces around a value.
    return data.decode() if _PRINTABLE.fullmatch(data) and data == data.strip() else quote_header(data)


def redrive_headers(message: Message[Any]) -> dict[str, str]:
    """Return the headers that every request has: the origin, the attempt, the keys and the trace."""
    headers = {
        "Redrive-Origin-Topic": _header_value(message.topic.encode(errors="replace")),
        "Redrive-Origin-Partition": str(message.partition),
        "Redrive-Origin-Offset": str(message.offset),
        "Redrive-Attempt": str(message.attempt),
        "Redrive-Replays": str(message.replays),
        "Idempotency-Key": _header_value(message.idempotency_key.encode()),
    }
    if message.key is not None:
        headers["Redrive-Key"] = _header_value(message.key)
    if message.raw is None:
        headers["Redrive-Tombstone"] = "true"
    return headers | (_current_trace() or _producer_trace(message))


def _current_trace() -> dict[str, str]:
    """Return the trace headers of the attempt's span. There is no span unless OpenTelemetry is imported."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _producer_trace(message: Message[Any]) -> dict[str, str]:
    """Return the valid trace headers that the producer put on the record."""
    headers = {}
    # Tracers do not percent-decode, so a trace header is either sent unchanged or omitted.
    for name, form in (("traceparent", _TRACEPARENT), ("tracestate", _TRACESTATE)):
        if not (found := form.fullmatch(message.headers.get(name) or b"")):
            break
        headers[name] = found[0].decode().strip()
    return headers


def _header_value(data: bytes) -> str:
    text = quote(data[: _MAX_HEADER_BYTES + 1], safe=":/@=")
    # A long value is replaced by its hash, because truncation could make two different keys equal.
    return text if len(text) <= _MAX_HEADER_BYTES else f"sha256;{hashlib.sha256(data).hexdigest()}"
