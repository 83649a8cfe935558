"""The `url:` handler: posts each message, and turns the reply into a success or a failure."""

import asyncio
import base64
import hashlib
import html
import json
import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urlsplit

import aiohttp

from redrive.adapters import formats
from redrive.core.classify.known_errors import parse_retry_after, status_category
from redrive.core.model.errors import BusinessError, Category, TransientError
from redrive.core.model.message import Message
from redrive.core.util.text import clipped, printable

_CONTENT_TYPES = {
    "json": "application/json",
    "avro": "application/json",
    "protobuf": "application/x-protobuf",
    "text": "text/plain; charset=utf-8",
    "bytes": "application/octet-stream",
}
_HEADER_BYTES = 1024
_REPLY_BYTES = 64 * 1024
_REPLY_SECONDS = 1
_EXCERPT_BYTES = 300
# Many servers drop a connection after five idle seconds, and a request that crosses that close is lost.
_IDLE_SECONDS = 4
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")
_TRACESTATE = re.compile(rb"[ -~]{1,512}")


class HttpHandler:
    def __init__(self, url: str, headers: Mapping[str, str], format: str) -> None:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        given = _basic_auth(parts) | {name.lower(): value for name, value in headers.items()}
        self._url = parts._replace(netloc=host).geturl()
        # Without the path too, which is where webhooks keep their secret.
        self._server = f"{parts.scheme}://{host}"
        self._secrets = _secrets(parts, given)
        self._format = format
        self._headers = {
            "content-type": _CONTENT_TYPES[format],
            "user-agent": "redrive",
            "accept-encoding": "identity",
            **given,
        }
        self._session: aiohttp.ClientSession | None = None

    async def __call__(self, message: Message[Any]) -> None:
        body, headers = self._body(message), _headers_of(message)
        try:
            async with self._pool().post(
                self._url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                content = await _read(reply)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Without the cause, whose text may quote the URL or a header.
            raise TransientError(f"No reply from {self._server}: {_problem(error)}") from None
        if not 200 <= reply.status < 300:
            raise self._refusal(reply, content)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _body(self, message: Message[Any]) -> bytes:
        if message.raw is None:
            return b""
        return formats.to_json(message.value) if self._format == "avro" else message.raw

    def _pool(self) -> aiohttp.ClientSession:
        if self._session is None:
            # The engine bounds both the number of calls and their time.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                timeout=aiohttp.ClientTimeout(),
                headers=self._headers,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        return self._session

    def _refusal(self, reply: aiohttp.ClientResponse, content: bytes) -> Exception:
        text = f"HTTP {reply.status} from {self._server}"
        if 300 <= reply.status < 400:
            text += ": redirects are not followed. Set url to the final address."
        elif excerpt := self._excerpt(content):
            text += f": {excerpt}"
        if status_category(reply.status) is Category.BUSINESS:
            return BusinessError(text)
        return TransientError(text, retry_after=parse_retry_after(reply.headers, time.time()))

    def _excerpt(self, content: bytes) -> str:
        # Error pages often quote the request. Hiding comes first, or the cut could leave half a secret.
        text = content.decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return clipped(printable(" ".join(text.split())), _EXCERPT_BYTES)


def _headers_of(message: Message[Any]) -> dict[str, str]:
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
    return headers | (_current_trace() or _producers_trace(message))


def _current_trace() -> dict[str, str]:
    """The attempt's span. There is none unless something has imported OpenTelemetry."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _producers_trace(message: Message[Any]) -> dict[str, str]:
    headers = {}
    # Tracers do not percent-decode, so a trace context goes as it is or not at all.
    for name, form in (("traceparent", _TRACEPARENT), ("tracestate", _TRACESTATE)):
        if not (found := form.fullmatch(message.headers.get(name) or b"")):
            break
        headers[name] = found[0].decode().strip()
    return headers


def _header_value(data: bytes) -> str:
    text = quote(data[: _HEADER_BYTES + 1], safe=":/@=")
    # A digest, because a cut would make two long keys into one.
    return text if len(text) <= _HEADER_BYTES else f"sha256;{hashlib.sha256(data).hexdigest()}"


async def _read(reply: aiohttp.ClientResponse) -> bytes:
    """The start of the body. The status has decided already, so a body that breaks or stalls is no fault."""
    content = bytearray()
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        async with asyncio.timeout(_REPLY_SECONDS):
            while len(content) < _REPLY_BYTES and (part := await reply.content.read(_REPLY_BYTES)):
                content += part
    return bytes(content)


def _problem(error: BaseException) -> str:
    cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
    if isinstance(cause, ssl.SSLError | socket.gaierror):
        return str(cause)
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno)
    if isinstance(cause, ValueError):
        return "the request cannot be made. Check url and headers."
    return type(error).__name__


def _basic_auth(url: SplitResult) -> dict[str, str]:
    if url.username is None:
        return {}
    login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return {"authorization": f"Basic {base64.b64encode(login).decode()}"}


def _secrets(url: SplitResult, headers: Mapping[str, str]) -> list[str]:
    """What a reply must not bring into an error's text, in the spellings that servers use, longest first."""
    whole = [url.query, url.password or ""]
    parts = [url.username or "", *headers.values()]
    parts += [word for value in headers.values() for word in value.split()[1:]]
    parts += [pair.split("=", 1)[-1] for pair in url.query.split("&")]
    spellings = set()
    # A value such as the 2 of ?v=2 is no secret, and hiding it would garble the reply.
    for secret in [*filter(None, whole), *(part for part in parts if len(part) > 3)]:
        for text in (secret, unquote(secret)):
            as_json = json.dumps(text)[1:-1]
            spellings |= {text, quote(text, safe=""), html.escape(text), as_json, as_json.replace("/", "\\/")}
    return sorted(spellings, key=len, reverse=True)
