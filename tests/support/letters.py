"""Builds dead letters that a test can write directly to a DLQ."""

import json
import time

from redrive import Category
from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Reason
from redrive.core.model.record import Origin
from redrive.core.stored.header_writer import write_block


def letter(
    kafka,
    number,
    *,
    value=...,
    key=None,
    headers=(),
    group=None,
    handler="default",
    age=0,
    due_in=None,
    partition=0,
    **fault,
):
    """Returns the arguments of `produce` for a dead letter whose origin offset is `number`.

    With `due_in`, it is a retry that is due in that many seconds.
    """
    now = time.time() - age
    fields = {
        "category": Category.TRANSIENT,
        "error_type": "ConnectionError",
        "message": f"order {number} failed",
    }
    failure = Fault(**fields | fault)
    envelope = Envelope(
        group or kafka.group, handler, Origin(kafka.topic, partition, number, int(now * 1000))
    )
    reason = Reason.EXHAUSTED if failure.category.retryable else Reason.NOT_RETRYABLE
    envelope = envelope.failed(failure.at(now), now)
    if due_in is None:
        envelope = envelope.dead(reason, failure.stacktrace)
    else:
        envelope = envelope.retrying(int((now + due_in) * 1000))
    value = json.dumps({"id": number}).encode() if value is ... else value
    return {"key": key, "value": value, "headers": [*headers, *write_block(envelope)]}


def prepare(kafka, partitions=1):
    """Creates the source topic, the DLQ, and the topics that a replay writes to."""
    for topic in (kafka.topic, kafka.dlq, kafka.fast, kafka.waiting):
        kafka.create(topic, partitions)
