"""The one set of filters."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import islice
from typing import Any, TypedDict, TypeVar

from redrive.adapters.code import load
from redrive.adapters.kafka.cluster import Place, Span
from redrive.config.model import Config
from redrive.config.section import mistake, suggestion
from redrive.config.values import match
from redrive.core.dead_letter import DeadLetter, Status
from redrive.core.errors import Category, DeserializationError, RedriveError
from redrive.core.fingerprint import cause_of
from redrive.core.ladder import Reason
from redrive.core.units import parse_duration

L = TypeVar("L", bound=DeadLetter)
Moment = str | datetime | timedelta
_Test = Callable[[DeadLetter], object]


class Filters(TypedDict, total=False):
    """All that are given must hold. Where several values are given for one, any may."""

    ids: str | Iterable[str] | None
    handler: str | Iterable[str] | None
    category: str | Iterable[str] | None
    reason: str | Iterable[str] | None
    error: str | None
    cause: str | Iterable[str] | None
    since: Moment | None
    until: Moment | None
    older_than: Moment | None
    where: Mapping[str, Any] | None
    filter: str | Callable[[DeadLetter], object] | None
    limit: int | None
    status: str | Iterable[str] | None


class Selection:
    def __init__(self, config: Config, filters: Filters, default_status: str = "pending") -> None:
        for name in filters.keys() - Filters.__annotations__.keys():
            raise TypeError(f'"{name}" is not a filter. {suggestion(name, Filters.__annotations__)}')
        self.narrowed = any(value is not None for value in filters.values())
        self.limit = filters.get("limit")
        if self.limit is not None and self.limit < 0:
            raise mistake("", "limit", "is negative. Write 0 or more.")
        # An empty list selects nothing: a script whose search found no ids must not replay everything.
        self.ids = None if filters.get("ids") is None else set(map(parse_id, _several(filters.get("ids"))))
        statuses = _several(filters.get("status") or default_status)
        self.statuses = set(Status) if "all" in statuses else _members(Status, "status", statuses)
        self._tests = [*_label_tests(filters), *_time_tests(filters), *_content_tests(config, filters)]

    def holds(self, letter: DeadLetter) -> bool:
        record = letter._record
        if self.ids is not None and (record.topic, record.partition, record.offset) not in self.ids:
            return False
        return letter.status in self.statuses and all(test(letter) for test in self._tests)

    def of(self, letters: Iterable[L]) -> Iterator[L]:
        return islice(filter(self.holds, letters), self.limit)

    def narrow(self, spans: Mapping[Place, Span]) -> dict[Place, Span]:
        """Only the parts that can hold the ids. Raises for an id that no span holds."""
        if self.ids is None:
            return dict(spans)
        narrowed: dict[Place, Span] = {}
        for topic, partition, offset in sorted(self.ids):
            span = spans.get((topic, partition))
            if span is None or not span.first <= offset < span.end:
                raise RedriveError(f"There is no record {topic}:{partition}:{offset}. Check the id, and -t.")
            narrowed[topic, partition] = Span(narrowed.get((topic, partition), (offset,))[0], offset + 1)
        return narrowed


def parse_id(text: str) -> tuple[str, int, int]:
    found = re.fullmatch(r"([^:]+):([0-9]{1,9}):([0-9]{1,19})", text.strip())
    if not found:
        raise mistake("", "id", f'"{text}" is not an id. Write TOPIC:PARTITION:OFFSET, as `list` shows it.')
    return found[1], int(found[2]), int(found[3])


def _label_tests(filters: Filters) -> Iterator[_Test]:
    if filters.get("handler") is not None:
        handlers = _several(filters.get("handler"))
        yield lambda letter: letter.handler in handlers
    if filters.get("category") is not None:
        categories = _members(Category, "category", _several(filters.get("category")))
        yield lambda letter: letter.category in categories
    if filters.get("reason") is not None:
        reasons = _members(Reason, "reason", _several(filters.get("reason")))
        yield lambda letter: letter.reason in reasons
    if filters.get("cause") is not None:
        causes = _several(filters.get("cause"))
        yield lambda letter: cause_of(letter.error_type, letter.error_message).id in causes
    if (error := filters.get("error")) is not None:
        # Brackets are common in error texts, so only * and ? are special.
        pattern = re.compile(fnmatch.translate(f"*{error.replace('[', '[[]')}*"), re.IGNORECASE)
        yield lambda letter: pattern.match(f"{letter.error_type}: {letter.error_message}")


def _time_tests(filters: Filters) -> Iterator[_Test]:
    if (given := filters.get("since")) is not None:
        since = _moment("since", given)
        yield lambda letter: letter.failed_at >= since
    ends = {"until": filters.get("until"), "older-than": filters.get("older_than")}
    if moments := [_moment(name, value) for name, value in ends.items() if value is not None]:
        until = min(moments)
        yield lambda letter: letter.failed_at < until


def _content_tests(config: Config, filters: Filters) -> Iterator[_Test]:
    if (where := filters.get("where")) is not None:
        try:
            wanted = match(dict(where))
        except ValueError as error:
            raise mistake("", "where", str(error)) from None

        def matches(letter: DeadLetter) -> bool:
            try:
                return wanted.holds(letter._record, letter._envelope.origin.topic, letter._decode)
            except DeserializationError:
                return False

        yield matches
    if (given := filters.get("filter")) is not None:
        yield guarded("filter", load(config, "filter", given))


def guarded(name: str, function: Callable[[DeadLetter], Any]) -> Callable[[DeadLetter], Any]:
    """The user's function, failing with the id of the record that it failed on."""

    def call(letter: DeadLetter) -> Any:
        try:
            return function(letter)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise RedriveError(f"The {name} failed on {letter.id} ({cause}). Nothing was changed.") from error

    return call


def _moment(name: str, given: Moment) -> datetime:
    """A duration counts back from now. A date without a zone is in UTC, as all that Redrive prints."""
    try:
        if isinstance(given, str):
            is_date = re.match(r"\s*\d{4}-\d", given)
            given = (
                datetime.fromisoformat(given.strip()) if is_date else timedelta(seconds=parse_duration(given))
            )
        if isinstance(given, timedelta):
            return datetime.now(UTC) - given
    except (ValueError, OverflowError):
        raise mistake(
            "", name, f'"{given}" is not a time. Write it like 2h, 2026-01-31 or 2026-01-31T14:00Z.'
        ) from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)


def _several(given: str | Iterable[str] | None) -> set[str]:
    return {given} if isinstance(given, str) else set(given or ())


def _members(kind: type[StrEnum], name: str, given: set[str]) -> set[Any]:
    for text in given - set(kind):
        raise mistake("", name, f'"{text}" is not a {name}. {suggestion(text, kind)}')
    return set(map(kind, given))
