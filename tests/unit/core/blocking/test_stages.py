"""What `main` and the waiting stage do with blocked keys, one event at a time."""

import pytest
from msgspec.structs import replace

from redrive.core.blocking.look import KeyIds, Look
from redrive.core.buffer.partition_effects import Reload, StopFetching
from redrive.core.model.envelope import Envelope
from redrive.core.model.record import Origin
from redrive.core.queues.key_queues import MAX_WAITING_JOBS
from redrive.core.routing.mover import HOLD
from redrive.core.stored.checkpoint import Checkpoint, CheckpointReader, decode_checkpoint
from redrive.core.stored.header_writer import write_block
from redrive.testing.memory import MemoryLog
from tests.support.engine_driver import DOWN, START, EngineDriver
from tests.system.simulation.cluster import MemoryScratch

WAITING = 5


def strict(scratch=None, **settings):
    return EngineDriver(scratch, ordering="strict", **settings)


def id_of(driver, key):
    return KeyIds(driver.plan).of("default", Origin("t", 0, 0, 0), key.encode())


def retrying(driver, *keys, **more):
    return Look({id_of(driver, key) for key in keys}, **more)


def feed_waiting(driver, *keys, origin=0):
    envelope = Envelope("g", "default", Origin("t", 0, origin, 0), due=int(START * 1000))
    driver.feed(*keys, level=WAITING, headers=write_block(envelope))


def test_a_new_owner_makes_no_call_until_a_look_that_began_after_its_assignment():
    driver = strict()
    driver.engine.begin_look()
    driver.logs[driver.id()] = MemoryLog("t")
    driver.engine.assigned(driver.id(), Checkpoint(0))
    driver.feed("a")
    driver.engine.looked(Look())
    assert not driver.step().calls
    driver.look(Look())
    assert driver.step().calls


def test_a_key_stays_blocked_until_a_look_that_began_after_its_copy_was_acknowledged():
    driver = strict()
    driver.feed("a", "a")
    driver.end(0, DOWN)
    driver.engine.begin_look()
    driver.acknowledge()
    driver.engine.looked(Look())
    assert not driver.step().calls
    driver.look(Look())
    driver.step()
    assert (driver.offsets(), driver.forwards) == ([1], [])


def test_a_blocked_keys_messages_move_one_at_a_time_and_a_refused_move_is_not_overtaken():
    driver = strict()
    driver.look(retrying(driver, "a"))
    driver.feed("a", "a", "b")
    assert (driver.offsets(), driver.forwards) == ([2], [])
    driver.step(HOLD)
    driver.refuse()
    assert driver.forwards == []
    driver.step(1)
    for offset in (0, 1):
        (move,) = driver.forwards
        assert (move.topic, move.envelope.origin.offset, move.envelope.attempts) == (
            "t-retry-waiting",
            offset,
            0,
        )
        driver.acknowledge()
    assert driver.checkpoint().offset == 2


def test_a_move_goes_to_the_origins_partition_unless_its_key_has_copies_in_another():
    driver = strict()
    driver.look(retrying(driver, "a", waiting={id_of(driver, "b"): 3}, partitions={"t-retry-waiting": 4}))
    driver.feed("a", "b")
    driver.step(HOLD)
    assert [each.partition for each in driver.forwards] == [0, 3]


def test_the_moves_of_a_busy_key_pause_so_that_it_can_get_back_to_main():
    driver = strict()
    driver.look(Look(waiting={id_of(driver, "a"): 0}))
    driver.feed(*"a" * 10)
    driver.step(HOLD)
    driver.step(HOLD)
    driver.acknowledge()
    assert driver.forwards == []
    driver.look(Look())
    driver.step()
    assert driver.offsets() == [1]


def test_a_full_buffer_moves_blocked_messages_at_once():
    driver = strict(buffer={"records": 5})
    driver.look(retrying(driver, "a"))
    for _ in range(6):
        driver.feed("a")
    assert len(driver.forwards) == 1


def test_a_full_buffer_moves_nothing_while_it_has_messages_that_can_start():
    driver = strict(buffer={"records": 20}, concurrency=1)
    driver.look(retrying(driver, "a"))
    for key in [*"a" * 17, *"bcde"]:
        driver.feed(key)
    assert not driver.partition().is_fetching
    for _ in "bc":
        assert driver.step(0.1).forwards == []
        driver.end(driver.offsets()[0])
    assert len(driver.step(0.1).forwards) == 1


def test_a_full_buffer_is_relieved_for_an_idle_handler_while_another_has_work():
    handlers = {name: {"call": print, "when": {"header.for": name}, "concurrency": 1} for name in ("x", "y")}
    driver = strict(buffer={"records": 20}, handlers=handlers)
    driver.look(Look({KeyIds(driver.plan).of("x", Origin("t", 0, 0, 0), b"a")}))
    for key in [*"a" * 17, *"bcde"]:
        driver.feed(key, headers=[("for", b"x")])
    assert len(driver.forwards) == 1


def test_a_buffer_that_one_fetch_fills_with_a_blocked_key_is_relieved_without_a_look():
    driver = strict(buffer={"records": 5})
    driver.look(retrying(driver, "a"))
    driver.feed(*"a" * 10)
    assert driver.engine.next_step < START + 0.1
    assert len(driver.step(0.1).forwards) == 1


MANY = [str(number) for number in range(MAX_WAITING_JOBS * 3 // 4)]


def test_many_keys_that_are_freed_soon_are_not_moved_to_make_room():
    driver = strict(buffer={"records": len(MANY)})
    for _ in range(3):
        driver.look(retrying(driver, *MANY))
        driver.feed(*MANY)
        driver.step(HOLD / 3)
        driver.look(Look())
        driver.step()
        while driver.running:
            driver.end(driver.offsets()[0])
    assert (driver.forwards, driver.checkpoint().offset) == ([], 3 * len(MANY))


def test_many_keys_that_stay_blocked_are_held_briefly_and_only_once():
    driver = strict()
    driver.look(retrying(driver, *MANY, *(later := [f"later {key}" for key in MANY])))
    driver.feed(*MANY)
    assert driver.engine.next_step == START + HOLD / 2
    driver.step(HOLD / 2)
    assert len(driver.forwards) == len(MANY)
    while driver.forwards:
        driver.acknowledge()
    driver.feed(*later)
    assert len(driver.forwards) == len(later) - MAX_WAITING_JOBS // 2


def test_a_full_buffer_is_relieved_once_the_oldest_of_many_keys_stay_blocked():
    driver = strict(buffer={"records": len(MANY) - 1})
    driver.look(retrying(driver, *MANY))
    driver.feed(*MANY[:10])
    driver.step(HOLD / 4)
    driver.feed(*MANY[10:-1])
    driver.feed(MANY[-1])
    assert driver.forwards == []
    assert len(driver.step(HOLD / 4).forwards) == len(MANY) - 1


def test_a_full_buffer_is_relieved_once_few_of_many_keys_are_left():
    keys = MANY + MANY[:100] * 40
    driver = strict(buffer={"records": len(keys)})
    driver.look(retrying(driver, *MANY))
    driver.feed(*keys)
    driver.feed("does not fit")
    driver.look(retrying(driver, *MANY[:100]))
    assert driver.step().forwards == []
    while driver.running:
        driver.end(driver.offsets()[0])
    assert len(driver.step(0.1).forwards) == 100


def test_the_excess_of_many_held_keys_moves_as_soon_as_one_of_them_has_stayed_blocked():
    driver = strict()
    driver.look(retrying(driver, *MANY))
    driver.feed(MANY[0])
    driver.step(HOLD / 2 - 0.1)
    driver.feed(*MANY[1:])
    assert len(driver.step(0.2).forwards) == len(MANY) - MAX_WAITING_JOBS // 2


def test_a_capped_partition_starts_and_moves_nothing_until_it_has_room():
    driver = strict()
    driver.look(retrying(driver, "a"))
    driver.feed("a")
    driver.look(retrying(driver, "a", capped={("t", 0)}))
    driver.feed("b")
    driver.step(60)
    assert (driver.running, driver.forwards) == ([], [])
    assert driver.engine.snapshot().partitions[0].is_capped
    driver.look(retrying(driver, "a"))
    driver.step()
    assert (driver.offsets(), len(driver.forwards)) == ([1], 1)


def test_a_waiting_record_runs_only_after_a_look_that_began_after_it_was_read():
    driver = strict()
    driver.assign(WAITING)
    driver.engine.begin_look()
    feed_waiting(driver, "a", "a")
    driver.engine.looked(Look())
    assert not driver.step().calls
    driver.look(Look())
    driver.step()
    assert driver.offsets(WAITING) == [0]
    driver.end(0, DOWN, WAITING)
    driver.acknowledge()
    assert driver.running == []


def test_a_dead_letter_blocks_no_message_with_a_lower_origin_offset():
    driver = strict(dlq={"hold_key": True})
    feed_waiting(driver, "a", origin=6)
    feed_waiting(driver, "a", origin=8)
    driver.look(Look(letters={id_of(driver, "a"): 7}))
    driver.step()
    driver.end(0, level=WAITING)
    assert driver.running == []


def test_a_record_with_unreadable_headers_holds_its_key_in_its_turn():
    driver = strict(dlq={"hold_key": True})
    driver.assign()
    log = driver.logs[driver.id()]
    for _ in range(3):
        log.append(b"a", b"{}", (), START)
    log.records[1] = replace(log.records[1], headers_unreadable=True)
    driver.engine.fetched(log.fetch(0, 0, 3))
    driver.step()
    assert (driver.offsets(), driver.forwards) == ([0], [])
    driver.end(0)
    assert driver.forwards[0].topic == "t-dlq"
    driver.acknowledge()
    assert driver.running == []


def test_the_waiting_stage_reads_to_the_end_in_a_small_buffer_and_commits_exact_offsets():
    driver = strict(scratch := MemoryScratch(), buffer={"records": 10})
    keys = [str(number) for number in range(100)]
    driver.look(retrying(driver, *keys))
    for key in (*keys, *keys, "free"):
        feed_waiting(driver, key)
    driver.look(retrying(driver, *keys[1:]))
    driver.step()
    assert not any(isinstance(each, StopFetching) for each in driver.effects)
    for offset in (0, 200, 100):
        driver.end(offset, level=WAITING)
    reader = CheckpointReader(driver.checkpoint(WAITING))
    assert [offset for offset in range(201) if reader.is_finished(offset, int(START * 1000))] == [0, 100, 200]
    driver.engine.revoked([driver.id(WAITING)], driver.now)
    driver.step()
    assert scratch.slots == {}


@pytest.mark.parametrize("is_running", [False, True])
def test_a_process_that_may_have_lost_its_partitions_forwards_nothing(is_running):
    driver = strict()
    driver.feed("a")
    call = driver.running.pop()
    if not is_running:
        driver.engine.called(call, [DOWN])
    driver.engine.may_have_lost_all()
    if is_running:
        driver.engine.called(call, [DOWN])
    driver.step(60)
    assert (driver.forwards, driver.effects) == ([], [Reload(driver.id())])
    assert driver.checkpoint().offset == 0


@pytest.mark.parametrize("batch", [None, {"size": 5, "wait": "1s"}])
def test_a_replay_blocks_a_message_whose_turn_has_come_and_that_has_not_started(batch):
    driver = strict(concurrency=1, batch=batch)
    driver.feed("a", "a")
    driver.step(1)
    driver.engine.called(driver.running.pop(), None)
    if batch:
        driver.step()
    driver.look(retrying(driver, "a"))
    driver.step(2)
    assert driver.running == []


def test_a_removed_handlers_waiting_records_share_one_grace_period():
    driver = strict()
    envelope = Envelope("g", "removed", Origin("t", 0, 0, 0), due=int(START * 1000))
    driver.feed("a", "a", level=WAITING, headers=write_block(envelope))
    driver.look(Look())
    driver.step(600)
    driver.acknowledge()
    driver.step()
    assert [each.envelope.reason for each in driver.forwards] == ["unroutable"]


def test_a_shortened_checkpoint_reopens_a_handlers_later_records_with_its_earlier_one():
    handled = {"plain": [(start, start + 1) for start in range(0, 400, 3)] + [(500, 502)]}
    whole = Checkpoint(0, end=502, open=(*range(400), 500), handled=handled)
    cut = decode_checkpoint(whole.encode(len(whole.encode()) - 1))
    assert not CheckpointReader(cut).is_finished(501, 0)
