"""Sends requests to a Confluent Schema Registry."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from redrive.adapters.formats.framing import SchemaId
from redrive.core.classify.known_errors import status_category
from redrive.core.model.errors import Category, RedriveError, TransientError

_NO_SUBJECT = 40401
_NO_SCHEMA = 40403
_REJECTED_STATUSES = (409, 422)
_MAX_SUBJECTS_TRIED = 5
# By default the client waits for ever and retries silently. Redrive does its own retries and logs them.
_DEFAULTS = {"timeout": 10, "max.retries": 0}
_NUMERIC_SETTINGS = {
    *_DEFAULTS,
    "cache.capacity",
    "cache.latest.ttl.sec",
    "retries.wait.ms",
    "retries.max.wait.ms",
}


class SchemaDenied(TransientError):
    """The registry denies one schema, and has just served another."""

    def __init__(self, id: SchemaId, status: int) -> None:
        super().__init__(
            f"the registry serves other schemas, but answers HTTP {status} for schema {id}. "
            "Let the credentials in schema_registry read it and its references."
        )


class Registry:
    """A Schema Registry client. `up` is False if the latest request failed.

    A request raises TransientError for every failure except a definite negative answer from the registry.
    """

    def __init__(self, settings: Mapping[str, str]) -> None:
        """Create the client without connecting. Raises ValueError, TypeError or OSError for bad settings."""
        self.up = True
        self._last_served: SchemaId | None = None
        _check_urls(settings.get("url", ""))
        self._client = SchemaRegistryClient(
            _DEFAULTS | {key: _parse_setting(key, settings[key]) for key in settings}
        )

    def fetch(self, id: SchemaId) -> tuple[str, list[str]] | None:
        """Return a schema's type and texts, or None if the registry does not know the id.

        The texts of referenced schemas come first, and the schema's own text comes last. Raises SchemaDenied
        if the failure concerns only this schema.
        """
        with self._request():
            try:
                return self._fetch(id)
            except SchemaRegistryError as error:
                status = error.http_status_code
                if status_category(status) is not Category.BUSINESS or not self._serves_a_schema():
                    raise
        raise SchemaDenied(id, status)

    def id_for(self, subject: str, text: str | None) -> int:
        """Return the id of the Avro schema `text` under `subject`, and register the schema if it is new.

        If `text` is None, this returns the id of the subject's latest schema. Raises RedriveError if that
        subject does not exist, or if the registry rejects the schema.
        """
        with self._request():
            try:
                found: Any = (
                    self._look_up_or_register(subject, text)
                    if text
                    else self._client.get_latest_version(subject)
                )
                return int(found.schema_id)
            except SchemaRegistryError as error:
                if error.error_code == _NO_SUBJECT:
                    problem = (
                        f"The registry has no subject {subject}. Register it, or set schema to an .avsc file."
                    )
                elif error.http_status_code in _REJECTED_STATUSES:
                    problem = f"The registry refuses the schema for {subject}: {error.error_message}"
                else:
                    raise
        raise RedriveError(problem)

    def _fetch(self, id: SchemaId) -> tuple[str, list[str]] | None:
        try:
            schema = self._get_schema(id)
        except SchemaRegistryError as error:
            # Only this error code means an unknown id. Another 404 may come from a proxy or a wrong path,
            # and trusting it would dead-letter the whole topic.
            if (error.http_status_code, error.error_code) == (404, _NO_SCHEMA):
                return None
            if error.http_status_code == 404 and not isinstance(id, int):
                self._fetch(0)  # If a request by number works, this registry is too old to support GUIDs.
                return None
            raise
        texts = list(self._schema_texts(schema, set()))
        self._last_served = id
        return schema.schema_type or "AVRO", texts

    def _get_schema(self, id: SchemaId) -> Any:
        return (
            self._client.get_schema(id) if isinstance(id, int) else self._client.get_schema_by_guid(str(id))
        )

    def _serves_a_schema(self) -> bool:
        """Return whether the registry serves any schema by its id just now.

        An "unknown id" is no proof, because credentials that may read nothing can get that answer too.
        """
        for id in self._ids_to_try():
            # An answer from the client's cache would hide an outage.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            with suppress(SchemaRegistryError):
                if self._get_schema(id).schema_str:
                    self._last_served = id
                    return True
        return False

    def _ids_to_try(self) -> Iterator[SchemaId]:
        if self._last_served is not None:
            yield self._last_served
        # After a restart the denied schema may be the first one that is needed, so no other id is known.
        with suppress(SchemaRegistryError):
            for subject in self._client.get_subjects()[:_MAX_SUBJECTS_TRIED]:
                with suppress(SchemaRegistryError):
                    if id := self._client.get_latest_version(subject).schema_id:
                        yield id

    def _look_up_or_register(self, subject: str, text: str) -> Any:
        schema = Schema(text, "AVRO")
        try:
            # The lookup comes first because it needs no write permission.
            return self._client.lookup_schema(subject, schema)
        except SchemaRegistryError as error:
            if error.error_code not in (_NO_SUBJECT, _NO_SCHEMA):
                raise
        return self._client.register_schema_full_response(subject, schema)

    def _schema_texts(self, schema: Any, seen: set[tuple[str, int]]) -> Iterator[str]:
        for reference in schema.references or ():
            version = (reference.subject, reference.version)
            if version not in seen:
                seen.add(version)
                yield from self._schema_texts(self._client.get_version(*version, deleted=True).schema, seen)
        if not schema.schema_str:
            # The client has cached this empty answer, and would return it for ever.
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
            raise TransientError(f"The schema registry is unavailable: {_describe_failure(error)}") from None
        self.up = True


class OfflineRegistry(Registry):
    """Stands in for the registry in a `Harness`. It checks the settings, and makes no request."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        super().__init__(settings)
        self._texts: dict[SchemaId, str] = {}

    def fetch(self, id: SchemaId) -> tuple[str, list[str]]:
        if id not in self._texts:
            raise RedriveError(f"only the registry has schema {id}. Write Harness(..., connect=True)")
        return "AVRO", [self._texts[id]]

    def id_for(self, subject: str, text: str | None) -> int:
        if text is None:
            cure = "Give the config an .avsc file, or write Harness(..., connect=True)."
            raise RedriveError(f"Only the registry has the schema of {subject}. {cure}")
        id = 2**31 - 1 - len(self._texts)  # It must differ from the ids in real records.
        self._texts[id] = text
        return id


def _describe_failure(error: Exception) -> str:
    if not isinstance(error, SchemaRegistryError):
        return re.sub(r"//[^/\s]*@", "//", f"{type(error).__name__}: {error}")
    cure = " Check the credentials in schema_registry." if error.http_status_code in (401, 403) else ""
    return f"it answered HTTP {error.http_status_code}.{cure}"


def _check_urls(urls: str) -> None:
    # The client's own error would quote the URL, including its password.
    for url in urls.split(","):
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must be an address that starts with http:// or https://")


def _parse_setting(key: str, text: str) -> str | float:
    try:
        return float(text) if key in _NUMERIC_SETTINGS else text
    except ValueError:
        raise ValueError(f"{key} must be a number") from None
