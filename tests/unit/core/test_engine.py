import msgspec
import pytest

from redrive.core.buffer.partition_orders import Commit, StartFetching, StopFetching
from redrive.core.model.record import Record
from redrive.core.model.store import Operation
from redrive.core.queues.key_queues import MAX_WAITING_JOBS
from redrive.core.stored.checkpoint import Checkpoint, inherit
from redrive.core.stored.header_block import HeaderBlock
from tests.support.engine_driver import DOWN, REJECTED, START, EngineDriver, retry_headers


class TestOrdering:
    def test_one_keys_messages_take_turns_while_other_keys_and_null_keys_run(self):
        driver = EngineDriver()
        driver.feed("a", "a", "b", None, None)
        assert driver.offsets() == [0, 2, 3, 4]
        driver.end(0)
        assert driver.offsets() == [2, 3, 4, 1]

    def test_partition_order_runs_one_message_of_each_partition(self):
        driver = EngineDriver(ordering="partition")
        driver.feed("a", "b")
        driver.feed(None, None, number=1)
        assert driver.offsets() == [0, 0]

    def test_without_order_concurrency_is_the_only_limit(self):
        driver = EngineDriver(ordering="none", concurrency=3)
        driver.feed(*"aaaaa")
        assert driver.offsets() == [0, 1, 2]

    def test_a_failed_message_is_overtaken_once_its_forward_is_answered(self):
        driver = EngineDriver()
        driver.feed("a", "a")
        driver.end(0, DOWN)
        assert driver.offsets() == []
        driver.acknowledge()
        assert driver.offsets() == [1]


class TestTime:
    def test_a_clock_that_steps_back_as_a_timer_fires_neither_strands_the_retry_nor_blocks_the_step(self):
        driver = EngineDriver()
        driver.feed("a", level=1, headers=retry_headers(START + 10))
        driver.clock = iter([START + 10, *[START + 5] * 10]).__next__
        driver.engine.step()
        assert driver.engine.next_step == START + 10
        driver.clock = lambda: START + 10
        driver.step()
        assert driver.offsets(1) == [0]

    def test_retries_run_by_due_time_and_never_before(self):
        driver = EngineDriver()
        for wait in (30, 10, 20):
            driver.feed("a", level=1, headers=retry_headers(START + wait))
        assert driver.engine.next_step == START + 10
        assert not driver.step(9.999).calls
        driver.step(0.002)
        assert driver.offsets(1) == [1]

    def test_retries_take_half_while_main_has_work_and_all_when_it_has_none(self):
        driver = EngineDriver(concurrency=4)
        driver.feed(*[None] * 7)
        driver.feed(*[None] * 9, level=1, headers=retry_headers(START))
        for offset in range(4):
            driver.end(offset)
        assert (driver.offsets(0), driver.offsets(1)) == ([4, 5], [0, 1])
        for offset in range(4, 7):
            driver.end(offset)
        assert driver.offsets(1) == [0, 1, 2, 3]


class TestForwarding:
    def test_nothing_is_committed_past_a_forward_until_it_is_acknowledged(self):
        driver = EngineDriver()
        driver.feed("a", "b")
        driver.end(0, REJECTED)
        driver.end(1)
        assert driver.checkpoint().offset == 0
        driver.acknowledge()
        assert driver.checkpoint().offset == 2

    def test_a_refused_forward_is_tried_again_ever_more_slowly_while_its_key_goes_on(self):
        driver, pauses = EngineDriver(), []
        driver.feed("a", "a")
        driver.end(0, REJECTED)
        for _ in range(9):
            driver.refuse()
            pauses.append(round(driver.engine.next_step - driver.now, 1))
            driver.step(pauses[-1] + 0.001)
        assert pauses == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]
        assert (driver.offsets(), driver.checkpoint().offset) == ([1], 0)

    def test_a_forward_too_large_on_its_own_drops_its_history(self):
        driver, histories = EngineDriver(), []
        driver.feed("a", level=1, headers=retry_headers(START))
        driver.end(0, REJECTED, level=1)
        for _ in range(3):
            histories.append(len(driver.forwards[0].envelope.failures))
            driver.refuse(too_large=True)
            driver.step(1)
        assert histories == [2, 2, 1]

    def test_main_holds_back_new_keys_before_its_checkpoint_would_be_cut(self):
        driver = EngineDriver(concurrency=1)
        driver.feed(*[None] * 2 * MAX_WAITING_JOBS)
        while driver.running:
            driver.end(driver.offsets()[0], REJECTED)
        assert len(driver.forwards) == MAX_WAITING_JOBS
        driver.acknowledge()
        assert driver.offsets() == [MAX_WAITING_JOBS]


class TestBuffer:
    @pytest.mark.parametrize("buffer", [{"records": 10}, {"bytes": 5020}])
    def test_fetching_stops_at_the_partitions_share_and_starts_again_where_it_stopped(self, buffer):
        driver = EngineDriver(buffer=buffer)
        driver.assign(number=1)
        driver.feed(*[None] * 8)
        assert (driver.offsets(), driver.orders) == ([0, 1, 2, 3, 4], [StopFetching(driver.id())])
        driver.end(0)
        driver.end(1)
        assert driver.orders[1:] == [StartFetching(driver.id(), 5)]

    def test_a_blocked_partition_is_stopped_alone_and_the_other_goes_on(self):
        driver = EngineDriver(ordering="strict", buffer={"records": 4 * MAX_WAITING_JOBS})
        driver.assign(number=1)
        driver.feed(*map(str, range(3 * MAX_WAITING_JOBS)))
        while driver.running:
            driver.end(driver.offsets()[0], DOWN)
        driver.feed("healthy", number=1)
        assert driver.orders == [StopFetching(driver.id())]
        assert [call.deliveries[0].record.key for call in driver.running] == [b"healthy"]

    def test_a_fetch_that_would_leave_a_gap_is_ignored(self):
        driver = EngineDriver(buffer={"records": 1})
        driver.feed("a", "b")
        driver.end(0)
        driver.feed("c")
        assert (driver.offsets(), driver.checkpoint().offset) == ([], 1)

    def test_records_larger_than_a_share_are_bounded_for_the_whole_stage_and_every_partition_runs(self):
        driver, large = EngineDriver(buffer={"bytes": "1MB"}, concurrency=100), b"1" * 400_000
        for number in range(50):
            driver.assign(number=number)
        for number in range(50):
            driver.feed(None, number=number, value=large)
        ran = []
        while driver.running:
            assert len(driver.running) <= 2
            call = driver.running.pop(0)
            ran.append(call.deliveries[0].record.partition)
            driver.engine.called(call, None)
            for order in driver.step().partitions:
                driver.engine.fetched(driver.logs[order.partition].fetch(0, order.offset, 1))
            driver.step()
        assert ran == list(range(50))

    def test_a_record_larger_than_the_buffer_still_runs(self):
        driver = EngineDriver(buffer={"bytes": 10})
        driver.feed("a", value=b"1" * 1000)
        assert driver.offsets() == [0]


class TestHandover:
    def test_it_waits_for_calls_and_forwards_and_starts_nothing_new(self):
        driver = EngineDriver()
        driver.feed("a", "a", "b")
        driver.engine.revoked([driver.id()], START + 25)
        driver.end(0)
        driver.end(2, DOWN)
        assert (driver.offsets(), driver.orders) == ([], [])
        driver.acknowledge()
        assert driver.orders == [Commit(driver.id(), Checkpoint(1, 3, 0, (1,), keyed=True), final=True)]

    def test_a_call_that_outlasts_it_is_left_to_the_new_owner(self):
        driver = EngineDriver()
        driver.feed("a")
        driver.engine.revoked([driver.id()], START + 25)
        driver.step(25)
        driver.end(0, DOWN)
        assert (driver.orders, driver.forwards) == ([Commit(driver.id(), Checkpoint(0), final=True)], [])

    def test_under_strict_order_it_cancels_a_call_that_outlasts_it_and_waits_for_its_end(self):
        driver = EngineDriver(ordering="strict")
        driver.feed("a")
        driver.engine.revoked([driver.id()], START + 25, strict_deadline=START + 200)
        assert not driver.step(24)
        assert driver.step(1).cancellations == driver.running
        assert not driver.step(100)
        driver.end(0, DOWN)
        assert (driver.orders, driver.forwards) == ([Commit(driver.id(), Checkpoint(0), final=True)], [])

    def test_a_cancelled_batch_spends_no_attempt_of_the_partition_that_stays(self):
        driver = EngineDriver(ordering="strict", batch={"size": 2, "wait": "1s"})
        driver.feed("a")
        driver.feed("b", number=1)
        driver.engine.revoked([driver.id()], START + 25)
        driver.step(25)
        driver.end(0, DOWN)
        driver.step(1)
        ((again,),) = [call.deliveries for call in driver.running]
        assert (again.record.key, again.envelope) == (b"b", None)

    def test_closing_gives_back_every_claim_but_those_of_hung_calls(self):
        driver = EngineDriver(idempotency={})
        driver.feed("a", "b")
        (request,) = driver.engine.close(hung=driver.running[:1])
        assert (request.operation, "t:0:1:" in request.name) == (Operation.GIVE_BACK, True)

    def test_records_that_overtook_their_key_for_another_handler_are_not_repeated(self):
        handlers = {name: {"call": print, "when": {"value.for": name}} for name in ("slow", "fast")}
        driver = EngineDriver(handlers=handlers)
        driver.feed("k", "k", value=b'{"for": "slow"}')
        driver.feed("k", "k", "k", value=b'{"for": "fast"}')
        for offset in (2, 3, 4, 0):
            driver.end(offset)
        assert driver.checkpoint() == Checkpoint(1, end=5, open=(1,), handled={"fast": [(1, 5)]})

    def test_a_handler_that_has_failed_is_not_run_again_for_a_record_that_another_has_yet_to_finish(self):
        handlers = {"quick": {"call": print}, "slow": {"call": print}}
        old, new = EngineDriver(handlers=handlers), EngineDriver(handlers=handlers)
        old.feed("k")
        old.end(0, DOWN)
        old.acknowledge()
        new.assign(inherited=inherit(0, old.checkpoint().encode(), topic_id="", first=0, end=1))
        new.feed("k")
        assert [call.handler for call in new.running] == ["slow"]

    def test_a_new_owner_starts_only_when_its_work_can_be_committed(self):
        driver = EngineDriver()
        driver.assign(inherited=Checkpoint(0, end=2, open=(0,)))
        driver.feed("a")
        assert driver.offsets() == []
        driver.feed("b")
        assert driver.offsets() == [0]


class TestFairness:
    def test_partitions_take_turns_when_there_are_more_of_them_than_workers(self):
        driver, order = EngineDriver(ordering="partition", concurrency=1), []
        driver.feed(*"aaa")
        driver.feed(*"bbb", number=1)
        while driver.running:
            order.append(driver.running[0].deliveries[0].record.key)
            driver.end(driver.offsets()[0])
        assert b"".join(order) == b"aababb"

    def test_a_partition_with_slow_calls_leaves_workers_to_a_quick_one(self):
        driver = EngineDriver(concurrency=4)
        driver.assign(number=1)
        driver.feed(*[None] * 50, number=1, value=b"1")
        driver.feed(*[None] * 50, value=b"0")
        for _ in range(30):
            quick = next(call for call in driver.running if call.deliveries[0].record.value == b"1")
            driver.running.remove(quick)
            driver.engine.called(quick, None)
            driver.step()
        assert sorted(call.deliveries[0].record.value for call in driver.running) == [b"0", b"0", b"1", b"1"]

    @pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate_limit": "1/s"}])
    def test_due_retries_and_main_take_turns_when_calls_start_one_at_a_time(self, limit):
        driver, levels = EngineDriver(**limit), []
        driver.feed(*[None] * 9, level=1, headers=retry_headers(START))
        driver.feed(*[None] * 9)
        for _ in range(6):
            (delivery,) = driver.running[0].deliveries
            levels.append(delivery.level)
            driver.end(delivery.record.offset, level=delivery.level)
            driver.step(1)
        assert levels == [1, 0, 1, 0, 1, 0]

    def test_partitions_take_turns_at_the_dlqs_rate_limit(self):
        driver = EngineDriver(dlq={"rate_limit": "1/s"})
        for number, count in enumerate([10, 1]):
            driver.feed(*[None] * count, number=number)
            while driver.running:
                driver.end(driver.offsets()[0], REJECTED)
        driver.step(1)
        driver.step(1)
        assert [forward.delivery.record.partition for forward in driver.forwards] == [0, 0, 1]


class TestWhatLeavesTheEngine:
    def test_calls_and_forwards_are_plain_values(self):
        driver = EngineDriver(idempotency={})
        driver.feed("a", "b")
        driver.end(0, DOWN)
        (call,), (forward,) = driver.running, driver.forwards
        # The encoder refuses any object that is not a struct, a dataclass or a built-in value.
        assert msgspec.to_builtins(call)["handler"] == "default"
        assert msgspec.to_builtins(forward)["topic"] == "t-retry-fast"

    def test_a_snapshot_counts_the_work_and_does_not_change_afterwards(self):
        driver = EngineDriver(buffer={"records": 10})
        driver.feed("a", "b", "c")
        driver.end(0, DOWN)
        snapshot = driver.engine.snapshot()
        driver.acknowledge()
        (partition,) = snapshot.partitions
        assert (partition.position, partition.unfinished, partition.waiting) == (3, 3, 1)
        assert partition.buffer_used == 0.3
        assert [(each.level, each.state) for each in snapshot.breakers] == [(3, "closed"), (4, "closed")]


class TestStrangeRetries:
    def test_another_groups_record_is_skipped_without_waiting(self):
        driver = EngineDriver()
        driver.feed("a", level=1, headers=retry_headers(START + 99, group="other"))
        assert (driver.running, driver.forwards, driver.checkpoint(1).offset) == ([], [], 1)

    @pytest.mark.parametrize("name", ["attempts", "due"])
    @pytest.mark.parametrize("text", [b"abc", b"-1", b"1e309", None, ...])
    def test_a_damaged_header_is_unroutable(self, name, text):
        driver = EngineDriver()
        driver.feed("a", level=1, headers=damaged(name, text))
        assert_unroutable(driver, f"redrive-{name}")

    def test_a_due_time_in_the_year_9999_is_unroutable(self):
        driver = EngineDriver()
        driver.feed("a", level=1, headers=retry_headers(253_400_000_000))
        assert_unroutable(driver, "redrive-due")

    @pytest.mark.parametrize("strange", [{"handler": "newer"}, {"version": b"2"}])
    def test_an_unknown_handler_or_version_waits_ten_minutes_for_a_rollout(self, strange):
        driver = EngineDriver()
        driver.feed("a", level=1, headers=retry_headers(START, **strange))
        assert not driver.step(599)
        driver.step(1)
        assert_unroutable(driver, "newer" if "handler" in strange else "Version 2")


def damaged(name, text):
    headers = dict(retry_headers(START)) | {f"redrive-{name}": text}
    return [(header, value) for header, value in headers.items() if value is not ...]


def assert_unroutable(driver, why):
    (forward,) = driver.forwards
    envelope = HeaderBlock(Record("t-dlq", 0, 0, 0, None, None, forward.headers)).envelope()
    assert (forward.topic, envelope.reason, envelope.origin.topic) == ("t-dlq", "unroutable", "t")
    assert why in envelope.failures[-1].message
    assert not driver.running
