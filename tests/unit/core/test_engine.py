import pytest

from redrive.core.model.record import Record
from redrive.core.orders import Commit, Pause, Resume
from redrive.core.queues.key_queues import MOST_HELD
from redrive.core.stored.checkpoint import Checkpoint
from redrive.core.stored.header_block import Block
from tests.support.engine_driver import DOWN, REJECTED, START, Bench, retry_headers


class TestOrdering:
    def test_one_keys_messages_take_turns_while_other_keys_and_null_keys_run(self):
        bench = Bench()
        bench.feed("a", "a", "b", None, None)
        assert bench.offsets() == [0, 2, 3, 4]
        bench.end(0)
        assert bench.offsets() == [2, 3, 4, 1]

    def test_partition_order_runs_one_message_of_each_partition(self):
        bench = Bench(ordering="partition")
        bench.feed("a", "b")
        bench.feed(None, None, number=1)
        assert bench.offsets() == [0, 0]

    def test_without_order_concurrency_is_the_only_limit(self):
        bench = Bench(ordering="none", concurrency=3)
        bench.feed(*"aaaaa")
        assert bench.offsets() == [0, 1, 2]

    def test_a_failed_message_is_overtaken_once_its_forward_is_answered(self):
        bench = Bench()
        bench.feed("a", "a")
        bench.end(0, DOWN)
        assert bench.offsets() == []
        bench.acknowledge()
        assert bench.offsets() == [1]


class TestTime:
    def test_a_clock_that_steps_back_as_an_alarm_rings_neither_strands_the_retry_nor_holds_the_step(self):
        bench = Bench()
        bench.feed("a", level=1, headers=retry_headers(START + 10))
        bench.engine._clock = iter([START + 10, *[START + 5] * 10]).__next__
        bench.engine.step()
        assert bench.engine.next_step == START + 10
        bench.engine._clock = lambda: START + 10
        bench.step()
        assert bench.offsets(1) == [0]

    def test_retries_run_by_due_time_and_never_before(self):
        bench = Bench()
        for wait in (30, 10, 20):
            bench.feed("a", level=1, headers=retry_headers(START + wait))
        assert bench.engine.next_step == START + 10
        assert not bench.step(9.999).calls
        bench.step(0.002)
        assert bench.offsets(1) == [1]

    def test_retries_take_half_while_main_has_work_and_all_when_it_has_none(self):
        bench = Bench(concurrency=4)
        bench.feed(*[None] * 7)
        bench.feed(*[None] * 9, level=1, headers=retry_headers(START))
        for offset in range(4):
            bench.end(offset)
        assert (bench.offsets(0), bench.offsets(1)) == ([4, 5], [0, 1])
        for offset in range(4, 7):
            bench.end(offset)
        assert bench.offsets(1) == [0, 1, 2, 3]


class TestForwarding:
    def test_nothing_is_committed_past_a_forward_until_it_is_acknowledged(self):
        bench = Bench()
        bench.feed("a", "b")
        bench.end(0, REJECTED)
        bench.end(1)
        assert bench.checkpoint().offset == 0
        bench.acknowledge()
        assert bench.checkpoint().offset == 2

    def test_a_refused_forward_is_tried_again_ever_more_slowly_while_its_key_goes_on(self):
        bench, pauses = Bench(), []
        bench.feed("a", "a")
        bench.end(0, REJECTED)
        for _ in range(9):
            bench.refuse()
            pauses.append(round(bench.engine.next_step - bench.now, 1))
            bench.step(pauses[-1] + 0.001)
        assert pauses == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]
        assert (bench.offsets(), bench.checkpoint().offset) == ([1], 0)

    def test_a_forward_too_large_on_its_own_sheds_its_history(self):
        bench, histories = Bench(), []
        bench.feed("a", level=1, headers=retry_headers(START))
        bench.end(0, REJECTED, level=1)
        for _ in range(3):
            histories.append(len(bench.forwards[0].envelope.failures))
            bench.refuse(too_large=True)
            bench.step(1)
        assert histories == [2, 2, 1]

    def test_main_holds_back_new_keys_before_its_checkpoint_would_be_cut(self):
        bench = Bench(concurrency=1)
        bench.feed(*[None] * 2 * MOST_HELD)
        while bench.running:
            bench.end(bench.offsets()[0], REJECTED)
        assert len(bench.forwards) == MOST_HELD
        bench.acknowledge()
        assert bench.offsets() == [MOST_HELD]


class TestBuffer:
    @pytest.mark.parametrize("buffer", [{"records": 10}, {"bytes": 20}])
    def test_a_partition_pauses_at_its_share_and_resumes_where_it_stopped(self, buffer):
        bench = Bench(buffer=buffer)
        bench.assign(number=1)
        bench.feed(*[None] * 8)
        assert (bench.offsets(), bench.orders) == ([0, 1, 2, 3, 4], [Pause(bench.id())])
        bench.end(0)
        bench.end(1)
        assert bench.orders[1:] == [Resume(bench.id(), 5)]

    def test_a_fetch_that_would_leave_a_gap_is_ignored(self):
        bench = Bench(buffer={"records": 1})
        bench.feed("a", "b")
        bench.end(0)
        bench.feed("c")
        assert (bench.offsets(), bench.checkpoint().offset) == ([], 1)

    def test_a_record_larger_than_the_buffer_still_runs(self):
        bench = Bench(buffer={"bytes": 10})
        bench.feed("a", value=b"1" * 1000)
        assert bench.offsets() == [0]


class TestHandover:
    def test_it_waits_for_calls_and_forwards_and_starts_nothing_new(self):
        bench = Bench()
        bench.feed("a", "a", "b")
        bench.engine.revoked([bench.id()], START + 25)
        bench.end(0)
        bench.end(2, DOWN)
        assert (bench.offsets(), bench.orders) == ([], [])
        bench.acknowledge()
        assert bench.orders == [Commit(bench.id(), Checkpoint(1, 3, 0, (1,), keyed=True), final=True)]

    def test_a_call_that_outlasts_it_is_left_to_the_new_owner(self):
        bench = Bench()
        bench.feed("a")
        bench.engine.revoked([bench.id()], START + 25)
        bench.step(25)
        bench.end(0, DOWN)
        assert (bench.orders, bench.forwards) == ([Commit(bench.id(), Checkpoint(0), final=True)], [])

    def test_a_new_owner_starts_only_when_its_work_can_be_committed(self):
        bench = Bench()
        bench.assign(inherited=Checkpoint(0, end=2, open=(0,)))
        bench.feed("a")
        assert bench.offsets() == []
        bench.feed("b")
        assert bench.offsets() == [0]


class TestStrangeRetries:
    def test_another_groups_record_is_skipped_without_waiting(self):
        bench = Bench()
        bench.feed("a", level=1, headers=retry_headers(START + 99, group="other"))
        assert (bench.running, bench.forwards, bench.checkpoint(1).offset) == ([], [], 1)

    @pytest.mark.parametrize("name", ["attempts", "due"])
    @pytest.mark.parametrize("text", [b"abc", b"-1", b"1e309", None, ...])
    def test_a_damaged_header_is_unroutable(self, name, text):
        bench = Bench()
        bench.feed("a", level=1, headers=damaged(name, text))
        assert_unroutable(bench, f"redrive-{name}")

    def test_a_due_time_in_the_year_9999_is_unroutable(self):
        bench = Bench()
        bench.feed("a", level=1, headers=retry_headers(253_400_000_000))
        assert_unroutable(bench, "redrive-due")

    @pytest.mark.parametrize("strange", [{"handler": "newer"}, {"version": b"2"}])
    def test_an_unknown_handler_or_version_waits_ten_minutes_for_a_rollout(self, strange):
        bench = Bench()
        bench.feed("a", level=1, headers=retry_headers(START, **strange))
        assert not bench.step(599)
        bench.step(1)
        assert_unroutable(bench, "newer" if "handler" in strange else "Version 2")


def damaged(name, text):
    headers = dict(retry_headers(START)) | {f"redrive-{name}": text}
    return [(header, value) for header, value in headers.items() if value is not ...]


def assert_unroutable(bench, why):
    (forward,) = bench.forwards
    envelope = Block(Record("t-dlq", 0, 0, 0, None, None, forward.headers)).envelope()
    assert (forward.topic, envelope.reason, envelope.origin.topic) == ("t-dlq", "unroutable", "t")
    assert why in envelope.failures[-1].message
    assert not bench.running
