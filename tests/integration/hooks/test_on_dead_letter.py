import asyncio
import threading
import traceback
from contextlib import contextmanager

import pytest

from redrive import BusinessError, DeadLetters, Service
from tests.integration.monitoring.scraping import get
from tests.support.handlers import always
from tests.support.waiting import free_port, wait_until


def refuse(message):
    raise ConnectionError(f"down for {message.value}")


@pytest.mark.parametrize("is_async", [False, True])
def test_the_hook_gets_each_stored_letter_once_with_its_exception(kafka, is_async):
    kafka.create(partitions=2)
    kafka.send_all([{"value": number, "partition": number % 2} for number in range(4)])
    seen = []

    def hook(letter, error):
        seen.append((letter, error, kafka.count(kafka.dlq) > len(seen)))

    async def async_hook(letter, error):
        await asyncio.to_thread(hook, letter, error)

    config = kafka.config(refuse, max_retries=1, on_dead_letter=async_hook if is_async else hook)
    with Service(config):
        wait_until(lambda: len(seen) == 4)
    with DeadLetters(config) as dlq:
        stored = {letter.id: letter.message.value for letter in dlq.list()}
    assert {letter.id: letter.message.value for letter, *_ in seen} == stored
    for letter, error, was_stored in seen:
        assert (was_stored, letter.attempts, str(error)) == (True, 2, f"down for {letter.message.value}")
        assert traceback.extract_tb(error.__traceback__)[-1].name == "refuse"


def test_a_timeout_has_no_exception(kafka):
    kafka.create()
    kafka.send(1)
    seen = []

    async def hang(message):
        await asyncio.Event().wait()

    settings = {"timeout": "50ms", "max_retries": 0, "on_dead_letter": lambda *pair: seen.append(pair)}
    with Service(kafka.config(hang, **settings)):
        wait_until(lambda: seen)
    assert [(letter.error_type, error) for letter, error in seen] == [("TimeoutError", None)]


def test_a_hook_that_exits_and_then_hangs_holds_up_no_record_and_no_stop(kafka):
    kafka.create()
    kafka.send(*range(20))
    release, listen = threading.Event(), f"127.0.0.1:{free_port()}"

    def hook(letter, error):
        if letter.id.endswith(":0"):
            raise SystemExit
        release.wait()

    labels = f'group="{kafka.group}",hook="on_dead_letter",outcome="failure"'
    failures = f"redrive_dead_letter_hooks_total{{{labels}}} 1.0"
    try:
        with Service(kafka.config(always(BusinessError()), on_dead_letter=hook, listen=listen)):
            kafka.wait_for_commit()
            wait_until(lambda: failures in get(listen, "/metrics")[1])
    finally:
        release.set()
    assert kafka.count(kafka.dlq) == 20


def test_a_pending_hook_runs_before_the_lifespan_exits(kafka):
    kafka.create()
    kafka.send(1, 2)
    events, stopping = [], threading.Event()

    @contextmanager
    def lifespan():
        yield
        events.append("exit")

    def hook(letter, error):
        stopping.wait()
        events.append("hook")

    with Service(kafka.config(always(BusinessError()), on_dead_letter=hook, lifespan=lifespan)) as service:
        kafka.wait_for_commit()
        service.stop()
        stopping.set()
    assert events == ["hook", "hook", "exit"]
