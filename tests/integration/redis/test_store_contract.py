"""One contract, kept by the store in memory and by every kind of Redis."""

import time
import uuid
from contextlib import nullcontext

import pytest

from redrive import Config
from redrive.adapters.store.memory import MemoryStore
from redrive.adapters.store.redis import RedisStore
from redrive.core.model.store import GRANTED, Answer, Request, Standing, Verb
from tests.support import redis
from tests.support.waiting import wait_until

TAKEN, DONE = Answer(Standing.TAKEN), Answer(Standing.DONE)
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


def ask(store, verb, token, note=""):
    return store.serve([Request(verb, "name", token, note)])[0]


def take_over(store, token):
    return wait_until(lambda: (answer := ask(store, Verb.CLAIM, token)) != TAKEN and answer)


def test_a_claim_holds_others_back_and_can_be_asked_for_twice(url):
    store = store_at(url)
    assert [ask(store, Verb.CLAIM, token) for token in "aba"] == [GRANTED, TAKEN, GRANTED]


def test_only_the_owner_ends_a_claim(url):
    store = store_at(url)
    ask(store, Verb.CLAIM, "a")
    ask(store, Verb.RELEASE, "b")
    ask(store, Verb.GIVE_BACK, "b")
    assert ask(store, Verb.CLAIM, "c") == TAKEN
    ask(store, Verb.RELEASE, "a")
    assert ask(store, Verb.CLAIM, "c") == GRANTED


def test_a_done_mark_survives_the_owners_failure_and_lasts_for_its_ttl(url):
    store = store_at(url, ttl="2s")
    requests = [(Verb.CLAIM, "a"), (Verb.MARK, "b"), (Verb.RELEASE, "a"), (Verb.CLAIM, "a")]
    assert store.serve([Request(verb, "name", token) for verb, token in requests])[-1] == DONE
    wait_until(lambda: ask(store, Verb.CLAIM, "a") == GRANTED)


def test_lost_claims_are_counted_until_there_is_an_outcome(url):
    store = store_at(url, lease="1s")
    ask(store, Verb.CLAIM, "a")
    assert take_over(store, "b") == Answer(lost=1)
    ask(store, Verb.ISOLATE, "b")
    ask(store, Verb.CLAIM, "b")
    assert take_over(store, "c") == Answer(lost=2, lost_alone=1)
    ask(store, Verb.GIVE_BACK, "c")
    assert ask(store, Verb.CLAIM, "d") == Answer(lost=2, lost_alone=1)
    ask(store, Verb.RELEASE, "d", note="1,2")
    assert ask(store, Verb.CLAIM, "e") == Answer(note="1,2")


def test_a_batch_is_served_in_order(url):
    store, names = store_at(url), [f"id {number} \udcff" for number in range(500)]
    requests = [Request(Verb.MARK, name, "a") for name in names[::2]]
    requests += [Request(Verb.CLAIM, name, token) for token in "ab" for name in names]
    assert store.serve(requests)[250:] == [DONE, GRANTED] * 250 + [DONE, TAKEN] * 250
