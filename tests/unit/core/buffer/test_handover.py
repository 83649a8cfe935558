from redrive.core.buffer.partition_effects import Commit
from redrive.core.model.store import Operation
from redrive.core.stored.checkpoint import Checkpoint, inherit
from tests.support.engine_driver import DOWN, START, EngineDriver


def test_it_waits_for_calls_and_forwards_and_starts_nothing_new():
    driver = EngineDriver()
    driver.feed("a", "a", "b")
    driver.engine.revoked([driver.id()], START + 25)
    driver.end(0)
    driver.end(2, DOWN)
    assert (driver.offsets(), driver.effects) == ([], [])
    driver.acknowledge()
    assert driver.effects == [Commit(driver.id(), Checkpoint(1, 3, 0, (1,), keyed=True), final=True)]


def test_a_call_that_outlasts_it_is_left_to_the_new_owner():
    driver = EngineDriver()
    driver.feed("a")
    driver.engine.revoked([driver.id()], START + 25)
    driver.step(25)
    driver.end(0, DOWN)
    assert (driver.effects, driver.forwards) == (
        [Commit(driver.id(), Checkpoint(0), final=True, leaves_work=True)],
        [],
    )


def test_under_strict_order_it_cancels_a_call_that_outlasts_it_and_waits_for_its_end():
    driver = EngineDriver(ordering="strict")
    driver.feed("a")
    driver.engine.revoked([driver.id()], START + 25, strict_deadline=START + 200)
    assert not driver.step(24)
    assert driver.step(1).cancellations == driver.running
    assert not driver.step(100)
    driver.end(0, DOWN)
    assert (driver.effects, driver.forwards) == ([Commit(driver.id(), Checkpoint(0), final=True)], [])


def test_a_cancelled_batch_spends_no_attempt_of_the_partition_that_stays():
    driver = EngineDriver(ordering="strict", batch={"size": 2, "wait": "1s"})
    driver.feed("a")
    driver.feed("b", number=1)
    driver.engine.revoked([driver.id()], START + 25)
    driver.step(25)
    driver.end(0, DOWN)
    driver.step(1)
    ((again,),) = [call.deliveries for call in driver.running]
    assert (again.record.key, again.envelope) == (b"b", None)


def test_closing_gives_back_every_claim_but_those_of_hung_calls():
    driver = EngineDriver(idempotency={})
    driver.feed("a", "b")
    (request,) = driver.engine.close(hung=driver.running[:1])
    assert (request.operation, "t:0:1:" in request.name) == (Operation.GIVE_BACK, True)


def test_records_that_overtook_their_key_for_another_handler_are_not_repeated():
    handlers = {name: {"call": print, "when": {"value.for": name}} for name in ("slow", "fast")}
    driver = EngineDriver(handlers=handlers)
    driver.feed("k", "k", value=b'{"for": "slow"}')
    driver.feed("k", "k", "k", value=b'{"for": "fast"}')
    for offset in (2, 3, 4, 0):
        driver.end(offset)
    assert driver.checkpoint() == Checkpoint(1, end=5, open=(1,), handled={"fast": [(1, 5)]})


def test_a_handler_that_has_failed_is_not_run_again_for_a_record_that_another_has_yet_to_finish():
    handlers = {"quick": {"call": print}, "slow": {"call": print}}
    old, new = EngineDriver(handlers=handlers), EngineDriver(handlers=handlers)
    old.feed("k")
    old.end(0, DOWN)
    old.acknowledge()
    new.assign(inherited=inherit(0, old.checkpoint().encode(), topic_id="", first=0, end=1))
    new.feed("k")
    assert [call.handler for call in new.running] == ["slow"]


def test_a_new_owner_starts_only_when_its_work_can_be_committed():
    driver = EngineDriver()
    driver.assign(inherited=Checkpoint(0, end=2, open=(0,)))
    driver.feed("a")
    assert driver.offsets() == []
    driver.feed("b")
    assert driver.offsets() == [0]
