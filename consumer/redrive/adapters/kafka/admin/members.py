"""Lists the members of a consumer group, with the partitions that they own."""

import io
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient


class Member(NamedTuple):
    """One consumer in a group."""

    name: str
    partitions: set[tuple[str, int]] | None
    """The topic and number of each partition that it owns. It is `None` during a rebalance."""


def list_members(admin: AdminClient, group: str) -> list[Member] | None:
    """Return the group's members, or None if Kafka does not report them."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        try:
            # list_groups is deprecated. Its replacement, describe_consumer_groups, can abort the process
            # if a broker dies during the request.
            listed = admin.list_groups(group, timeout=3)
        except KafkaException:
            return None
    if any(each.error or each.state == "Dead" for each in listed):
        return None
    return [
        Member(
            f"{member.id} at {str(member.client_host).lstrip('/')}",
            set(_partitions(member.assignment or b"")) if each.state == "Stable" else None,
        )
        for each in listed
        for member in each.members
    ]


def _partitions(assignment: bytes) -> Iterator[tuple[str, int]]:
    """An assignment holds a version of two bytes, and then a list of topics with their partitions."""
    data = io.BytesIO(assignment[2:])
    for _ in range(min(int.from_bytes(data.read(4)), len(assignment))):
        topic = data.read(int.from_bytes(data.read(2))).decode(errors="replace")
        numbers = data.read(4 * int.from_bytes(data.read(4)))
        yield from ((topic, int.from_bytes(numbers[at : at + 4])) for at in range(0, len(numbers), 4))
