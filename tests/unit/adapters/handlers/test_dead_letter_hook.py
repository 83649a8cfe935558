import asyncio
import threading
import time

import pytest

from redrive import Category, Config, ConfigError
from redrive.adapters.handlers import dead_letter_hook
from redrive.adapters.handlers.binding import bind
from redrive.adapters.handlers.dead_letter_hook import DeadLetterHook, HookRunner, dead_letter_of
from redrive.adapters.handlers.handler import Context
from redrive.adapters.log import Throttle
from redrive.adapters.threads import Threads
from redrive.core.model.envelope import Envelope
from redrive.core.model.failure import Fault
from redrive.core.model.ladder import Reason
from redrive.core.model.record import Origin, make_record
from redrive.core.model.work import Delivery, Forward
from tests.support.waiting import wait_until


def bound_with(hook, **settings):
    config = Config(group="g", topics="t", handler=print, on_dead_letter=hook, **settings)
    return bind(config, Context(time.time, asyncio.run))


def forward(value=b"1", handler="default", reason=Reason.EXHAUSTED):
    record = make_record("t", 0, 7, 1000, None, value)
    failure = Fault(Category.TRANSIENT, "OSError").at(1)
    envelope = Envelope("g", handler, record.location, 1, failures=(failure,), reason=reason)
    return Forward(0, "t-dlq", Delivery(record, None, None, 0), envelope, [], 0)


def runner_for(bound):
    return HookRunner(bound.dead_letter_hooks, bound.codecs, Throttle())


def running(runner, time_left=60):
    return runner.running(Threads(pytest.fail).spawn, lambda: time_left)


def acknowledge(runner, count, **fields):
    for offset in range(count):
        runner.forwarded(forward(**fields), Origin("t-dlq", 2, offset, 2000))


def lines(caplog):
    return [(record.event, record.fields) for record in caplog.records]


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def test_the_letter_of_an_unknown_handler_has_its_place_its_origin_and_its_payload():
    letter = dead_letter_of(forward(handler="gone"), Origin("t-dlq", 2, 5, 2000), bound_with(print).codecs)
    assert (letter.id, letter.message.offset, letter.message.value) == ("t-dlq:2:5", 7, 1)


def test_pending_letters_are_passed_in_order_before_the_stop_and_retries_are_not():
    ids = []
    runner = runner_for(bound_with(lambda letter, _: ids.append(letter.id)))
    with running(runner):
        acknowledge(runner, 3, reason=None)
        acknowledge(runner, 2)
    assert ids == ["t-dlq:2:0", "t-dlq:2:1"]


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("details", [False, True])
def test_what_a_hook_raises_is_logged_and_counted(error, is_async, details, caplog):
    def hook(letter, _):
        raise error("secret")

    async def async_hook(letter, _):
        hook(letter, _)

    runner = runner_for(bound_with(async_hook if is_async else hook, errors={"details": details}))
    with running(runner):
        acknowledge(runner, 2)
    assert runner.counts()["on_dead_letter", "failure"] == 2
    cause = error.__name__ + ": secret" * details
    fields = {"hook": "on_dead_letter", "dead_letter": "t-dlq:2:0", "cause": cause}
    assert lines(caplog)[0] == ("A dead letter hook has failed", fields)


@pytest.mark.parametrize(("limit", "value"), [("_MAX_PENDING", 3), ("_MAX_PENDING_BYTES", 30)])
def test_a_full_queue_skips_letters_until_the_hook_catches_up(limit, value, monkeypatch, release, caplog):
    monkeypatch.setattr(dead_letter_hook, limit, value)
    runner = runner_for(bound_with(lambda *_: release.wait()))
    with running(runner):
        acknowledge(runner, 5, value=b"1" * 10)
        assert runner.counts()["on_dead_letter", "skipped"] == 2
        release.set()
        wait_until(lambda: runner.counts()["on_dead_letter", "success"] == 3)
        acknowledge(runner, 1)
    assert runner.counts()["on_dead_letter", "success"] == 4
    assert [fields["dead_letter"] for _, fields in lines(caplog)] == ["t-dlq:2:3", "t-dlq:2:4"]


def test_a_hook_that_hangs_holds_up_neither_another_hook_nor_the_stop(release, caplog):
    threads, others = [], []
    bound = bound_with(lambda *_: (threads.append(threading.current_thread()), release.wait()))
    bound.dead_letter_hooks.append(DeadLetterHook("other", lambda letter, _: others.append(letter), True))
    runner = runner_for(bound)
    with running(runner, time_left=0):
        acknowledge(runner, 3)
        wait_until(lambda: threads and runner.counts()["other", "success"] == 3)
    fields = {"hook": "on_dead_letter", "dead_letters": 3}
    assert lines(caplog)[0] == ("A dead letter hook has not finished at the stop", fields)
    release.set()
    threads[0].join()
    assert len(threads) == 1


def generator(letter, error):
    yield


@pytest.mark.parametrize(
    ("hook", "text"),
    [(generator, "is a generator"), (lambda letter: None, "must take two"), ("absent:hook", ".* be loaded")],
)
def test_a_hook_that_cannot_work_is_refused_at_start(hook, text):
    with pytest.raises(ConfigError, match=f"on_dead_letter: {text}"):
        bound_with(hook)
