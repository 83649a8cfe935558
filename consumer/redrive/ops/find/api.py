"""Gives `DeadLetters` its `find` method."""

from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakSet

from redrive.ops.base.context import OpsContext
from redrive.ops.base.listing import Listing
from redrive.ops.find.events import TimelineEvent
from redrive.ops.find.search import Search
from redrive.ops.selection.filters import TimeFilter, parse_time, parse_where


class Finding:
    """The part of `DeadLetters` that offers `find`."""

    _context: OpsContext
    _listings: WeakSet[Listing[Any]]

    def find(
        self, where: Mapping[str, Any], *, since: TimeFilter | None = None, until: TimeFilter | None = None
    ) -> Iterator[TimelineEvent]:
        """Return the timeline of the matching messages, across the source topics, the levels and the DLQ.

        Records are read as you iterate. Events come in order of time, 5,000 at a time. For an exact key,
        those in the key's own partitions come first.

        Args:
            where: Selectors, each with a glob or a list of globs, such as `{"key": "order-7"}`.
            since: Only messages whose origin's timestamp is at or after this time. It shortens the search.
            until: Only messages whose origin's timestamp is before this time.

        Raises:
            ConfigError: An argument is invalid, or `where` names a masked part.
            RedriveError: Kafka is unreachable or denies access, or the service has no topics there.
            TransientError: `where` needs the schema registry, and the registry is unavailable.
        """
        times = parse_time("since", since), parse_time("until", until)
        listing = Listing(Search(self._context, parse_where(self._context, where), *times).events())
        self._listings.add(listing)
        return listing
