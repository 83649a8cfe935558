"""Gets OAUTHBEARER tokens from the function that `kafka.oauth_cb` names."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from redrive.adapters.handlers.loading import load
from redrive.adapters.handlers.signature import is_async
from redrive.adapters.log import log
from redrive.config.model import Config, setting_error
from redrive.core.model.errors import RedriveError
from redrive.core.util.text import clipped, printable, redacted

Token = tuple[Any, ...]
"""The token and its expiry in epoch seconds, optionally followed by a principal and a dict of extensions."""


class TokenSource:
    """Wraps the user's token function and records why it failed, which the client does not report."""

    def __init__(self, function: Callable[[str | None], Any]) -> None:
        self.failure: str | None = None
        self._function = function

    def __call__(self, oauth_config: str | None) -> Token:
        """Fetch a token for the Kafka client, and log any failure.

        The client calls this on its own thread, and calls again ten seconds after a failure.
        """
        try:
            token = self.fetch(oauth_config)
        except RedriveError as error:
            self.failure = str(error)
            log(logging.WARNING, "No token for Kafka", cause=self.failure)
            raise
        self.failure = None
        return token

    def fetch(self, oauth_config: str | None) -> Token:
        """Call the user's function. Raises RedriveError if it fails or its token is invalid or expired."""
        try:
            token = self._function(oauth_config)
        except Exception as error:
            cause = clipped(printable(redacted(str(error))), 300)
            raise RedriveError(f"kafka.oauth_cb raised {type(error).__name__}: {cause}") from None
        match token:
            case (str(), int() | float() as expiry, *rest) if len(rest) <= 2:
                if expiry > time.time():
                    return tuple(token)
                problem = "an expiry that has passed"
            case _:
                problem = f"a {type(token).__name__} that will not do"
        raise RedriveError(
            f"kafka.oauth_cb returned {problem}. Return (token, expiry in seconds since 1970)."
        )


def uses_tokens(settings: Mapping[str, Any]) -> bool:
    """Return whether the client properties select SASL with the OAUTHBEARER mechanism."""
    mechanism = settings.get("sasl.mechanism") or settings.get("sasl.mechanisms")
    return mechanism == "OAUTHBEARER" and str(settings.get("security.protocol")).lower().startswith("sasl")


def token_source(config: Config, settings: Mapping[str, Any]) -> TokenSource | None:
    """Load the `oauth_cb` function in `settings`, or return None if there is none.

    Raises ConfigError if it cannot be loaded, is async, or would never be called.
    """
    if "oauth_cb" not in settings:
        return None
    if not uses_tokens(settings):
        cure = "Set security.protocol: sasl_ssl and sasl.mechanism: OAUTHBEARER."
        raise setting_error(config, "kafka.oauth_cb", f"would never be called. {cure}")
    function = load(config, "kafka.oauth_cb", settings["oauth_cb"])
    if is_async(function):
        raise setting_error(
            config, "kafka.oauth_cb", "is async, and is called on a thread. Write a plain def."
        )
    return TokenSource(function)


def placeholder_token(_oauth_config: str | None) -> Token:
    """Return a dummy token for a client that never connects."""
    return "unused", time.time() + 3600
