"""Decides whether a reply is a success, and builds the error for one that is not."""

import html
import json
import time
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import SplitResult, quote, unquote

import aiohttp

from redrive.core.classify.known_errors import parse_retry_after, status_category
from redrive.core.model.errors import BusinessError, Category, PoisonError, TransientError
from redrive.core.util.text import clipped, printable

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MAX_EXCERPT_BYTES = 300


class ReplyRules:
    """Applies a handler's `statuses`, and the default for each status that they do not name."""

    def __init__(
        self, server: str, statuses: Mapping[str, str], url: SplitResult, headers: Mapping[str, str]
    ) -> None:
        self._server = server
        self._categories = {
            int(status): None if result == "success" else Category(result)
            for status, result in statuses.items()
        }
        self._secrets = _secrets_of(url, headers)

    def category(self, status: int) -> Category | None:
        """Return the category of a status, or None if the status is a success."""
        return self._categories.get(status, None if 200 <= status < 300 else status_category(status))

    def error(self, reply: aiohttp.ClientResponse, body: str) -> Exception:
        """Return the error for a reply that is not a success."""
        text = f"HTTP {reply.status} from {self._server}"
        if 300 <= reply.status < 400:
            text += ": redirects are not followed. Set url to the final address."
        else:
            # A cause ignores numbers, so the status must also be given in words.
            text += f" ({_status_name(reply.status)})"
            if excerpt := self._excerpt(body):
                text += f": {excerpt}"
        category = self.category(reply.status)
        if category is Category.BUSINESS:
            return BusinessError(text)
        if category is Category.POISON:
            return PoisonError(text)
        error = TransientError(text, retry_after=parse_retry_after(reply.headers, time.time()))
        vars(error)["status"] = reply.status  # `rate_limit: auto` looks for this attribute.
        return error

    def _excerpt(self, text: str) -> str:
        """Return the start of a reply's body for an error message, with secrets hidden."""
        # Error pages often quote the request. Secrets are hidden before the text is shortened, because the
        # cut could otherwise leave half of one visible.
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return clipped(printable(" ".join(text.split())), _MAX_EXCERPT_BYTES)


def _secrets_of(url: SplitResult, headers: Mapping[str, str]) -> list[str]:
    """Return the strings to hide when an error message quotes a reply, longest first.

    Each secret is listed in every encoding in which a server is likely to echo it.
    """
    whole = [url.query, url.password or ""]
    parts = [url.username or "", *headers.values()]
    parts += [word for value in headers.values() for word in value.split()[1:]]
    parts += [pair.split("=", 1)[-1] for pair in url.query.split("&")]
    spellings = set()
    # A short value, such as the 2 in ?v=2, is not a secret, and hiding it would garble the reply.
    for secret in [*filter(None, whole), *(part for part in parts if len(part) > 3)]:
        for text in (secret, unquote(secret)):
            as_json = json.dumps(text)[1:-1]
            spellings |= {text, quote(text, safe=""), html.escape(text), as_json, as_json.replace("/", "\\/")}
    return sorted(spellings, key=len, reverse=True)


def _status_name(status: int) -> str:
    """Return the standard phrase of a status. For a status without one, spell its digits."""
    try:
        return HTTPStatus(status).phrase
    except ValueError:
        return " ".join(_DIGITS[int(digit)] for digit in str(status))
