"""Runs the same tests against the in-memory store and every Redis topology."""

import time
import uuid
from contextlib import nullcontext

import pytest

from redrive import Config
from redrive.adapters.store.memory import MemoryStore
from redrive.adapters.store.redis import RedisStore
from redrive.core.model.store import GRANTED, Answer, ClaimState, Operation, Request
from tests.support import redis
from tests.support.waiting import wait_until

TAKEN, DONE = Answer(ClaimState.TAKEN), Answer(ClaimState.DONE)
KINDS = {
    "memory": lambda _: nullcontext((None, [])),
    "single": redis.secured,
    "sentinel": redis.behind_sentinel,
    "cluster": redis.cluster,
}


@pytest.fixture(scope="module", params=KINDS)
def url(request, tmp_path_factory):
    with KINDS[request.param](tmp_path_factory.mktemp("redis")) as (url, _):
        yield url


def store_at(url, group=None, **settings):
    config = Config(group=group or uuid.uuid4().hex, topics="t", idempotency={"redis_url": url, **settings})
    return RedisStore(config, config.idempotency) if url else MemoryStore(config.idempotency, time.time)


def ask(store, operation, token, note=""):
    return store.serve([Request(operation, "name", token, note)])[0]


def take_over(store, token):
    return wait_until(lambda: (answer := ask(store, Operation.CLAIM, token)) != TAKEN and answer)


def test_a_claim_blocks_other_owners_and_its_owner_can_repeat_it(url):
    store = store_at(url)
    assert [ask(store, Operation.CLAIM, token) for token in "aba"] == [GRANTED, TAKEN, GRANTED]


def test_only_the_owner_ends_a_claim(url):
    store = store_at(url)
    ask(store, Operation.CLAIM, "a")
    ask(store, Operation.RELEASE, "b")
    ask(store, Operation.GIVE_BACK, "b")
    assert ask(store, Operation.CLAIM, "c") == TAKEN
    ask(store, Operation.RELEASE, "a")
    assert ask(store, Operation.CLAIM, "c") == GRANTED


def test_a_done_mark_survives_the_owners_failure_and_lasts_for_its_ttl(url):
    store = store_at(url, ttl="2s")
    requests = [
        (Operation.CLAIM, "a"),
        (Operation.MARK, "b"),
        (Operation.RELEASE, "a"),
        (Operation.CLAIM, "a"),
    ]
    assert store.serve([Request(operation, "name", token) for operation, token in requests])[-1] == DONE
    wait_until(lambda: ask(store, Operation.CLAIM, "a") == GRANTED)


def test_lost_claims_are_counted_until_there_is_an_outcome(url):
    store = store_at(url, lease="1s")
    ask(store, Operation.CLAIM, "a")
    assert take_over(store, "b") == Answer(lost=1)
    ask(store, Operation.ISOLATE, "b")
    ask(store, Operation.CLAIM, "b")
    assert take_over(store, "c") == Answer(lost=2, lost_alone=1)
    ask(store, Operation.GIVE_BACK, "c")
    assert ask(store, Operation.CLAIM, "d") == Answer(lost=2, lost_alone=1)
    ask(store, Operation.RELEASE, "d", note="1,2")
    assert ask(store, Operation.CLAIM, "e") == Answer(note="1,2")


def test_a_batch_is_served_in_order(url):
    store, names = store_at(url), [f"id {number} \udcff" for number in range(500)]
    requests = [Request(Operation.MARK, name, "a") for name in names[::2]]
    requests += [Request(Operation.CLAIM, name, token) for token in "ab" for name in names]
    assert store.serve(requests)[250:] == [DONE, GRANTED] * 250 + [DONE, TAKEN] * 250
