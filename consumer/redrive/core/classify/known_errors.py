"""The default categories of well-known errors. Libraries are recognised by name and never imported."""

import errno
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from redrive.core.model.errors import Category

TRANSIENT, BUSINESS, POISON = Category.TRANSIENT, Category.BUSINESS, Category.POISON

_Rule = Category | Callable[[Any], Category | None]

_AWS_TRANSIENT = (
    "Throttl",
    "LimitExceeded",
    "ThroughputExceeded",
    "TooManyRequests",
    "SlowDown",
    "Timeout",
    "ExpiredToken",
    "PriorRequestNotComplete",
    "TransactionInProgress",
    "TransactionConflict",
)
# Python has no subclass of ConnectionError for these.
_NO_ROUTE = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
_GRPC_BUSINESS = {
    "ALREADY_EXISTS",
    "FAILED_PRECONDITION",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "OUT_OF_RANGE",
    "PERMISSION_DENIED",
}
_SQLSTATE_CLASSES = {
    **dict.fromkeys(["22", "23"], BUSINESS),
    **dict.fromkeys(["08", "25", "28", "40", "53", "55", "57", "58"], TRANSIENT),
}


def status_category(status: int) -> Category:
    """401 is transient because a token that expired is no fault of the message."""
    return BUSINESS if 400 <= status < 500 and status not in (401, 408, 425, 429) else TRANSIENT


def _aws(error: Any) -> Category:
    # AWS reports throttling and expired tokens as 400.
    code = error.response.get("Error", {}).get("Code", "")
    if any(word in code for word in _AWS_TRANSIENT):
        return TRANSIENT
    return status_category(error.response["ResponseMetadata"]["HTTPStatusCode"])


def _pydantic(error: Any) -> Category:
    # Pydantic has one class for a reply that is not JSON, such as a proxy's error page, and for wrong data.
    not_json = any(found["type"] == "json_invalid" and not found["loc"] for found in error.errors())
    return TRANSIENT if not_json else BUSINESS


def _names(package: str, category: Category, names: str) -> dict[tuple[str, str], _Rule]:
    return {(package, name): category for name in names.split()}


# Keyed by top-level package and class name. "*" is any package: DB-API drivers share their class names.
_RULES: dict[tuple[str, str], _Rule] = {
    **_names("builtins", POISON, "AssertionError TypeError ValueError LookupError AttributeError"),
    **_names("builtins", POISON, "ArithmeticError"),
    **_names("*", TRANSIENT, "ConnectionError TimeoutError JSONDecodeError OperationalError InterfaceError"),
    **_names("*", BUSINESS, "ValidationError IntegrityError DataError"),
    **_names("socket", TRANSIENT, "gaierror herror"),
    **_names("ssl", TRANSIENT, "SSLError"),
    **_names("http", TRANSIENT, "IncompleteRead BadStatusLine"),
    **_names("msgspec", TRANSIENT, "DecodeError"),
    **_names("urllib", TRANSIENT, "URLError"),
    **_names("urllib3", TRANSIENT, "MaxRetryError ProtocolError"),
    **_names("requests", TRANSIENT, "Timeout ChunkedEncodingError RetryError"),
    **_names("httpx", TRANSIENT, "TransportError"),
    **_names("aiohttp", TRANSIENT, "ClientConnectionError ClientPayloadError ContentTypeError"),
    **_names("botocore", TRANSIENT, "HTTPClientError"),
    **_names("botocore", BUSINESS, "ParamValidationError"),
    **_names("sqlalchemy", TRANSIENT, "DisconnectionError"),
    **_names("redis", TRANSIENT, "ClusterError ReadOnlyError TryAgainError OutOfMemoryError WatchError"),
    ("builtins", "OSError"): lambda error: TRANSIENT if error.errno in _NO_ROUTE else None,
    ("pydantic_core", "ValidationError"): _pydantic,
    ("urllib", "HTTPError"): lambda error: status_category(error.code),
    ("requests", "HTTPError"): lambda error: status_category(error.response.status_code),
    ("httpx", "HTTPStatusError"): lambda error: status_category(error.response.status_code),
    ("aiohttp", "ClientResponseError"): lambda error: status_category(error.status),
    ("botocore", "ClientError"): _aws,
    ("grpc", "RpcError"): lambda error: BUSINESS if error.code().name in _GRPC_BUSINESS else TRANSIENT,
    ("asyncpg", "PostgresError"): lambda error: _SQLSTATE_CLASSES.get(error.sqlstate[:2]),
}


def default_category(error: BaseException) -> Category | None:
    for cls in type(error).__mro__:
        package = cls.__module__.partition(".")[0]
        rule = _RULES.get((package, cls.__name__)) or _RULES.get(("*", cls.__name__))
        if isinstance(rule, Category):
            return rule
        if rule is not None:
            try:
                if category := rule(error):
                    return category
            except (AttributeError, LookupError, TypeError):
                return None  # raised by hand, without the reply that it normally carries
    return None


def requested_wait(error: BaseException, now: float) -> float | None:
    """The `Retry-After` of the HTTP reply that an error carries."""
    reply = getattr(error, "response", error)
    headers = getattr(reply, "headers", None)
    if isinstance(reply, dict):  # botocore
        headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders")
    return parse_retry_after(headers, now) if headers is not None and hasattr(headers, "get") else None


def parse_retry_after(headers: Mapping[str, str], now: float) -> float | None:
    text = str(headers.get("Retry-After") or headers.get("retry-after", "")).strip()
    try:
        return float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - now
    except (ValueError, OverflowError):
        return None
