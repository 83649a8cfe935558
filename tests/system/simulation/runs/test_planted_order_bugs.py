"""Breaks each rule that keeps a key's order, to show that the simulation and its checkers would notice."""

import sys

import pytest

from redrive.core.blocking.blocked_keys import BlockedKeys
from redrive.core.blocking.looker import Looker
from redrive.core.buffer.waiting_queue import WaitingQueue
from redrive.core.idempotency.leases import Leases
from redrive.core.model.plan import Plan
from redrive.core.model.record import PartitionId
from redrive.core.routing.forwarder import Forwarder
from redrive.core.stored.ledger import Action
from tests.system.simulation import simulation
from tests.system.simulation.looks import SimulatedLooks
from tests.system.simulation.operator import Operator
from tests.system.simulation.run import assert_caught, violations_of
from tests.system.simulation.scenario import Scenario


def read_the_ends_before_the_commits(patch):
    steps = Looker.steps

    def reversed_steps(self):
        kafka = self._kafka
        early = SimulatedLooks.logs(kafka, [topic for topic, _ in kafka._simulation.cluster.logs])
        kafka.logs = lambda topics: {ref: log for ref, log in early.items() if ref[0] in topics}
        yield None
        yield from steps(self)

    patch(Looker, "steps", reversed_steps)


def count_a_copy_as_finished_before_its_commit(patch):
    commits = SimulatedLooks.commits

    def with_uncommitted(self, group, refs):
        found = commits(self, group, refs)
        for ref in refs:
            id = PartitionId(self._levels[group], *ref)
            if (owner := self._simulation.groups._owners.get(id)) and (partition := owner.partition(id)):
                checkpoint = partition.tracker.checkpoint()
                found[ref] = checkpoint.offset, checkpoint.encode(sys.maxsize)
        return found

    patch(SimulatedLooks, "commits", with_uncommitted)


def cut_a_checkpoint_that_does_not_fit(patch):
    patch(simulation, "needs_records", lambda *_: False)


def call_before_the_first_look(patch):
    patch(BlockedKeys, "has_looked", True)


def trust_a_look_that_began_before_the_record_was_read(patch):
    looked = WaitingQueue.looked
    patch(WaitingQueue, "looked", lambda self, **rest: (self.look_began(), looked(self, **rest)))


def trust_a_look_that_began_before_the_copy_was_acknowledged(patch):
    looked = BlockedKeys.looked
    patch(BlockedKeys, "looked", lambda self: (self._ahead.clear(), self._moved.clear(), looked(self)))


def mark_a_letter_before_its_replay_is_written(patch):
    def replay(self, letter):
        self._taken.add((letter.partition, letter.offset))
        self._mark(letter, Action.REPLAY)
        self._simulation.after(self._simulation.rng.random() / 2, self._send, letter)

    patch(Operator, "_replay", replay)


def let_a_refused_move_be_overtaken(patch):
    refused = Forwarder.refused

    def refuse_and_release(self, forward, *arguments, **rest):
        job = self._unanswered[forward.id].job
        refused(self, forward, *arguments, **rest)
        if forward.partition >= 0:
            job.release_key()

    patch(Forwarder, "refused", refuse_and_release)


def give_each_handler_its_own_order(patch):
    patch(Plan, "shares_keys", lambda *_: False)


def skip_a_done_message_after_an_older_one_has_run_again(patch):
    patch(Leases, "_order", lambda *_: None)


BUGS = [
    (read_the_ends_before_the_commits, "out_of_order", 0),
    (count_a_copy_as_finished_before_its_commit, "undone", 6),
    (cut_a_checkpoint_that_does_not_fit, "reopened", 10),
    (call_before_the_first_look, "out_of_order", 1),
    (trust_a_look_that_began_before_the_record_was_read, "out_of_order", 6),
    (trust_a_look_that_began_before_the_copy_was_acknowledged, "out_of_order", 4),
    (mark_a_letter_before_its_replay_is_written, "out_of_order", 11),
    (let_a_refused_move_be_overtaken, "out_of_order", 10),
    (give_each_handler_its_own_order, "out_of_order", 2),
    (skip_a_done_message_after_an_older_one_has_run_again, "undone", 28),
]
DRAWS = {
    count_a_copy_as_finished_before_its_commit: Scenario.draw_many_handovers,
    skip_a_done_message_after_an_older_one_has_run_again: Scenario.draw_store_losses,
}


@pytest.mark.parametrize(("bug", "checker", "seed"), BUGS)
def test_a_broken_rule_of_key_order_is_caught(monkeypatch, bug, checker, seed):
    bug(monkeypatch.setattr)
    draw = DRAWS.get(bug, Scenario.draw_ordered)
    assert_caught(lambda seed: checker in violations_of(simulation.Simulation(seed, draw)), seed)
