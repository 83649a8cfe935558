"""Requests to a Confluent Schema Registry."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from redrive.adapters.formats.framing import SchemaId
from redrive.core.model.errors import RedriveError, TransientError

_NO_SUBJECT = 40401
_NO_SCHEMA = 40403
_REFUSED = (409, 422)
# The client would wait for ever, and retry unseen. Redrive retries by itself, and says so.
_DEFAULTS = {"timeout": 10, "max.retries": 0}
_NUMBERS = {*_DEFAULTS, "cache.capacity", "cache.latest.ttl.sec", "retries.wait.ms", "retries.max.wait.ms"}


class Registry:
    """A request that fails for any reason but a definite "no" raises TransientError."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        """Connects to nothing. Raises ValueError, TypeError or OSError for bad settings."""
        self.up = True
        _check_urls(settings.get("url", ""))
        self._client = SchemaRegistryClient(_DEFAULTS | {key: _typed(key, settings[key]) for key in settings})

    def fetch(self, id: SchemaId) -> tuple[str, list[str]] | None:
        """A schema's type and its texts, references first; None if the id is unknown."""
        with self._request():
            try:
                is_number = isinstance(id, int)
                schema = (
                    self._client.get_schema(int(id))
                    if is_number
                    else self._client.get_schema_by_guid(str(id))
                )
            except SchemaRegistryError as error:
                # Any other 404 may come from a proxy or a wrong path, and would dead-letter the whole topic.
                if (error.http_status_code, error.error_code) == (404, _NO_SCHEMA):
                    return None
                if error.http_status_code == 404 and not is_number:
                    self.fetch(0)  # if that is answered, this is a registry from before GUIDs
                    return None
                raise
            return schema.schema_type or "AVRO", list(self._texts(schema, set()))

    def id_for(self, subject: str, text: str | None) -> int:
        """The id of the Avro schema `text`, which is registered if it is new; without one, the latest's."""
        with self._request():
            try:
                found: Any = self._own(subject, text) if text else self._client.get_latest_version(subject)
                return int(found.schema_id)
            except SchemaRegistryError as error:
                if error.error_code == _NO_SUBJECT:
                    refusal = (
                        f"The registry has no subject {subject}. Register it, or set schema to an .avsc file."
                    )
                elif error.http_status_code in _REFUSED:
                    refusal = f"The registry refuses the schema for {subject}: {error.error_message}"
                else:
                    raise
        raise RedriveError(refusal)

    def _own(self, subject: str, text: str) -> Any:
        schema = Schema(text, "AVRO")
        try:
            # Looking up needs no permission to write.
            return self._client.lookup_schema(subject, schema)
        except SchemaRegistryError as error:
            if error.error_code not in (_NO_SUBJECT, _NO_SCHEMA):
                raise
        return self._client.register_schema_full_response(subject, schema)

    def _texts(self, schema: Any, seen: set[tuple[str, int]]) -> Iterator[str]:
        for reference in schema.references or ():
            version = (reference.subject, reference.version)
            if version not in seen:
                seen.add(version)
                yield from self._texts(self._client.get_version(*version, deleted=True).schema, seen)
        if not schema.schema_str:
            # The client has cached this answer, and would repeat it for ever.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            raise ValueError("its answer holds no schema")
        yield schema.schema_str

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            yield
        except TransientError:
            raise
        except Exception as error:
            self.up = False
            raise TransientError(f"The schema registry is unavailable: {_cause(error)}") from None
        self.up = True


def _cause(error: Exception) -> str:
    if not isinstance(error, SchemaRegistryError):
        return re.sub(r"//[^/\s]*@", "//", f"{type(error).__name__}: {error}")
    cure = " Check the credentials in schema_registry." if error.http_status_code in (401, 403) else ""
    return f"it answered HTTP {error.http_status_code}.{cure}"


def _check_urls(urls: str) -> None:
    # The client's own complaint would quote the URL, password and all.
    for url in urls.split(","):
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must be an address that starts with http:// or https://")


def _typed(key: str, text: str) -> str | float:
    try:
        return float(text) if key in _NUMBERS else text
    except ValueError:
        raise ValueError(f"{key} must be a number") from None
