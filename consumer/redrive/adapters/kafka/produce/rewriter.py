"""Writes a retry stage's unfinished records again, after their topic has been deleted or truncated."""

import logging
from contextlib import closing

from redrive.adapters.kafka.admin.cluster import Cluster, Topic
from redrive.adapters.kafka.consume.scan import fetch_records
from redrive.adapters.kafka.errors import TIMEOUT
from redrive.adapters.kafka.produce.sender import Sender
from redrive.adapters.log import log
from redrive.core.model.record import PartitionId, Record
from redrive.core.stored.header_block import HeaderBlock


def write_again(cluster: Cluster, group: str, id: PartitionId, topic: Topic, records: list[Record]) -> int:
    """Write those of a partition's records that `topic` does not hold, and return their number.

    A failure raises RedriveError.
    """
    ref = id.topic, id.number % topic.partitions
    held = range(*cluster.offset_ranges([ref])[ref])
    places = [(*ref, each.offset) for each in records if each.offset in held]
    found = set(map(_identity, fetch_records(cluster.clients, group, places)))
    if missing := [each for each in records if _identity(each) not in found]:
        with closing(Sender(cluster.clients, delivery_timeout_ms=int(TIMEOUT * 1000))) as sender:
            for record in missing:
                block = HeaderBlock(record)
                own = [(name, value) for name, value in block.raw.items() if value is not None]
                sender.send(id.topic, record.key, record.value, [*block.producer_headers, *own], None, ref[1])
            sender.flush()
        text = "The topic was deleted or truncated. Only its buffered records could be written again"
        log(logging.ERROR, text, topic=id.topic, partition=id.number, records=len(missing))
    return len(missing)


def _identity(record: Record) -> tuple[int, int, int]:
    return record.offset, record.timestamp, hash((record.key, record.value))
