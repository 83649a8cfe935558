import gc
from itertools import count
from types import SimpleNamespace

import pytest

from redrive.runtime import garbage


class Cycle:
    freed = 0

    def __init__(self):
        self.itself = self

    def __del__(self):
        Cycle.freed += 1


@pytest.mark.parametrize(("seconds", "collections"), [(0.001, 16), (0.009, 4), (0.5, 2)])
def test_slow_collections_are_further_apart_and_at_most_a_second(monkeypatch, seconds, collections):
    clock = SimpleNamespace(monotonic=lambda: now, thread_time=count(step=seconds).__next__)
    monkeypatch.setattr(garbage, "time", clock)
    usual, freed = gc.get_threshold(), set()
    gc.set_threshold(700)
    try:
        with garbage.PacedCollector() as collector:
            before = Cycle.freed
            for now in (tick / 8 for tick in range(16)):  # noqa: B007
                for _ in range(1000):
                    Cycle()
                collector.tick()
                freed.add(Cycle.freed)
    finally:
        gc.set_threshold(*usual)
    assert len(freed - {before}) == collections


@pytest.fixture
def default_collector():
    usual = gc.get_threshold()
    gc.set_threshold(700)
    yield
    gc.unfreeze()
    gc.set_threshold(*usual)


def is_frozen(thing):
    return all(each is not thing for each in gc.get_objects())


def test_a_stop_undoes_the_services_own_freeze(default_collector):
    kept = []
    with garbage.PacedCollector():
        assert is_frozen(kept)
    assert not is_frozen(kept)


def test_a_stop_leaves_frozen_exactly_what_the_application_froze_before_the_start(default_collector):
    earlier = []
    gc.freeze()
    later = []
    with garbage.PacedCollector():
        pass
    assert is_frozen(earlier)
    assert not is_frozen(later)


def test_a_stop_keeps_a_freeze_that_the_application_made_during_the_run(default_collector):
    with garbage.PacedCollector():
        model = [[] for _ in range(10_000)]
        gc.freeze()
    assert is_frozen(model)
