"""An operator who replays and discards dead letters under strict order, as `redrive dlq` does."""

import json

from redrive.core.stored.header_block import HeaderBlock
from redrive.core.stored.header_writer import with_block
from redrive.core.stored.ledger import Action, Entry
from tests.system.guarantees.history import Replayed

# By then every record has been produced, and those that fail have begun to reach the DLQ.
FIRST_REPLAY = 4.5


class Operator:
    def __init__(self, simulation):
        self._simulation = simulation
        self._holds_keys = simulation.scenario.holds_keys
        self.marks, self._taken = [], set()

    def schedule(self):
        if self._simulation.scenario.replays:
            self._simulation.after(FIRST_REPLAY, self._work)

    @property
    def is_done(self):
        return len(self.marks) == len(self._taken) and not (self._holds_keys and self._pending())

    def _pending(self):
        logs = self._simulation.cluster.logs
        letters = [each for ref, log in logs.items() if ref[0] == "t-dlq" for each in log.records.values()]
        marked = {(each.partition, each.offsets[0][0]) for each in self.marks}
        return [each for each in letters if (each.partition, each.offset) not in marked]

    def _work(self):
        simulation, by_queue = self._simulation, {}
        for letter in sorted(self._pending(), key=lambda each: HeaderBlock(each).origin.offset):
            block = HeaderBlock(letter)
            queue = simulation.history.queue_of(_id(letter), block.labels.handler)
            by_queue.setdefault(queue or letter.location, []).append(letter)
        for queue, letters in by_queue.items():
            if any((each.partition, each.offset) in self._taken for each in letters):
                continue
            if self._holds_keys:
                (self._discard if simulation.rng.random() < 0.25 else self._replay)(letters[0])
            elif letters[0].key is not None and self._are_newest(queue, letters):
                for letter in letters:
                    self._replay(letter)
        simulation.after(simulation.rng.uniform(0.2, 1.5), self._work)

    def _are_newest(self, queue, letters):
        """Whether every message of the key, from the first of these letters on, is among them once."""
        history = self._simulation.history
        messages = [(_id(each), HeaderBlock(each).labels.handler) for each in letters]
        is_first_replay = not any((each.id, each.handler) in messages for each in history.replays)
        return is_first_replay and history.queues()[queue][-len(messages) :] == messages

    def _replay(self, letter):
        self._taken.add((letter.partition, letter.offset))
        self._send(letter)
        self._simulation.after(self._simulation.rng.random() / 2, self._mark, letter, Action.REPLAY)

    def _send(self, letter):
        simulation, block = self._simulation, HeaderBlock(letter)
        envelope = block.envelope().replayed(simulation.clock())
        level, number = (1, -1) if self._holds_keys else (simulation.names.waiting, envelope.origin.partition)
        simulation.history.replays.append(Replayed(_id(letter), envelope.handler, simulation.now))
        headers = with_block(block.producer_headers, envelope)
        simulation.store_forward(simulation.names.topic(level, "t"), letter, headers, number)

    def _discard(self, letter):
        self._taken.add((letter.partition, letter.offset))
        message = _id(letter), HeaderBlock(letter).labels.handler
        self._simulation.history.discards.setdefault(message, self._simulation.now)
        self._mark(letter, Action.DISCARD)

    def _mark(self, letter, action):
        place = {"topic": "t-dlq", "topic_id": "", "partition": letter.partition}
        offsets = [(letter.offset, letter.offset + 1)]
        self.marks.append(Entry(action=action, group="g", by="", at=0, offsets=offsets, **place))


def _id(record):
    return json.loads(record.value)["id"]
