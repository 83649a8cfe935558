"""A history, from the replicas' call log and from the topics. A message's id is its partition and offset."""

import json
from collections import Counter

from tests.system.guarantees.history import Called, Content, Forwarded, History, Produced


def recorded(deployment):
    """The history, and how many dead letters there are for each reason."""
    kafka, history, reasons = deployment.kafka, History(), Counter()
    for record in kafka.read(kafka.topic):
        place = record.partition, record.offset
        history.produced[place] = Produced(
            place, *place, Content(record.key, record.value, tuple(record.headers))
        )
    for topic in list(deployment.stages)[1:]:
        history.forwards += [_forwarded(each, int(each["due"]) / 1000) for each in kafka.read(topic)]
    for letter in kafka.read(kafka.dlq):
        history.forwards.append(_forwarded(letter, None))
        reasons[letter["reason"]] += 1
    history.calls = sorted(_calls(deployment.replicas.directory / "calls"), key=lambda call: call.at)
    return history, reasons


def _forwarded(record, due):
    own = record.own_headers
    return Forwarded(
        id=(int(record["origin-partition"]), int(record["origin-offset"])),
        handler=record["handler"],
        attempts=int(record["attempts"]),
        content=Content(record.key, record.value, tuple(own)),
        at=record.timestamp / 1000,
        due=due,
        block_size=sum(len(name) + len(value) for name, value in record.headers[len(own) :]),
    )


def _calls(path):
    latest = {}
    for kind, partition, offset, attempt, pid, at, *details in _lines(path):
        which = partition, offset, attempt, pid
        if kind == "call":
            key, value, headers = details
            content = Content(_bytes(key), _bytes(value), tuple((name, _bytes(it)) for name, it in headers))
            latest[which] = Called((partition, offset), "default", attempt, content, pid, at, clock=at)
            yield latest[which]
        else:
            latest[which].ended, latest[which].succeeded = at, details[0]


def _lines(path):
    with path.open() as log:
        for line in log:
            try:
                yield json.loads(line)
            except ValueError:
                continue  # torn by kill -9, before the handler could act on it


def _bytes(text):
    return None if text is None else bytes.fromhex(text)
