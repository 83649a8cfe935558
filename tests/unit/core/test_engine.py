import msgspec
import pytest

from redrive.core.model.record import Record
from redrive.core.queues.key_queues import MAX_WAITING_JOBS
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
        assert [(each.level, each.state) for each in snapshot.breakers] == [
            (None, "closed"),
            (3, "closed"),
            (4, "closed"),
        ]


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
