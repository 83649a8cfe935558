"""Builds a `History` from the replicas' call log and the topics. A message's id is (partition, offset)."""

import json
from collections import Counter

from tests.system.chaos.handler import HANDLERS, script_header
from tests.system.guarantees.history import Called, Content, Forwarded, History, Produced, Replayed

# A write may have been in flight for this many seconds when its process is stopped. A call that a worker was
# given before a freeze may start this many seconds after it.
IN_FLIGHT = 1.0


def recorded(deployment):
    """Returns the history, and the number of dead letters for each reason."""
    kafka, history, reasons = deployment.kafka, History(sharing=HANDLERS), Counter()
    for record in kafka.read(kafka.topic):
        message_id = record.partition, record.offset
        content = Content(record.key, record.value, tuple(record.headers))
        handlers = tuple(each for each in HANDLERS if script_header(each) in dict(record.headers))
        history.produced[message_id] = Produced(message_id, *message_id, content, handlers)
    for topic in list(deployment.stages)[1:]:
        records = kafka.read(topic, checkpoints=True)
        history.late.update(map(_id, stored_late(records, deployment.interruptions)))
        copies = [each for each in records if each["group"] == kafka.group]  # not checkpoints
        history.forwards += [_forwarded(each, int(each["due"]) / 1000) for each in copies]
    for letter in kafka.read(kafka.dlq):
        history.forwards.append(_forwarded(letter, None))
        reasons[letter["reason"]] += 1
    history.calls = sorted(_calls(deployment.replicas.directory / "calls"), key=lambda call: call.at)
    history.replays = [
        Replayed(each.id, each.handler, each.at)
        for each in history.forwards
        if each.replays and not each.attempts
    ]
    history.late.update(_late(history, deployment.interruptions))
    return history, reasons


def stored_late(records, interruptions):
    """Yields the copies that were made before a freeze or a kill, but stored behind a record from after it.

    The next owner may have run such a message without copying it, so its copy need not be there twice.
    """
    newest = Counter()
    for record in records:
        made = record.timestamp / 1000
        stored = newest[record.partition] = max(newest[record.partition], made)
        if not record.is_checkpoint and any(made < at < stored - IN_FLIGHT for _, at, _ in interruptions):
            yield record


def _late(history, interruptions):
    """Yields the messages that a frozen or killed process may have delivered after their next owner did."""
    written = Counter((each.id, each.handler, each.attempts) for each in history.forwards)
    # If both owners copied a message, the first owner's copy may have arrived second.
    repeated = [each for each in history.forwards if written[each.id, each.handler, each.attempts] > 1]
    for pid, began, ended in interruptions:
        yield from (each.id for each in repeated if began - IN_FLIGHT < each.at < ended)
        for call in history.calls:
            if call.replica == pid and call.succeeded and call.at < ended + IN_FLIGHT and call.ended > began:
                yield call.id


def _id(record):
    return int(record["origin-partition"]), int(record["origin-offset"])


def _forwarded(record, due):
    own = record.own_headers
    return Forwarded(
        id=_id(record),
        handler=record["handler"],
        attempts=int(record["attempts"]),
        content=Content(record.key, record.value, tuple(own)),
        at=record.timestamp / 1000,
        due=due,
        replays=int(dict(record.headers).get("redrive-replays", 0)),
        block_size=sum(len(name) + len(value) for name, value in record.headers[len(own) :]),
    )


def _calls(path):
    latest = {}
    for kind, handler, partition, offset, attempt, replays, pid, at, *details in _lines(path):
        call_key = handler, partition, offset, attempt, replays, pid
        if kind == "call":
            key, value, headers = details
            content = Content(_bytes(key), _bytes(value), tuple((name, _bytes(it)) for name, it in headers))
            latest[call_key] = Called((partition, offset), handler, attempt, content, pid, at, at, replays)
            yield latest[call_key]
        else:
            latest[call_key].ended, latest[call_key].succeeded = at, details[0]


def _lines(path):
    with path.open() as log:
        for line in log:
            try:
                yield json.loads(line)
            except ValueError:
                continue  # kill -9 cut this line short, so the handler never acted on it.


def _bytes(text):
    return None if text is None else bytes.fromhex(text)
