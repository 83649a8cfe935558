import pytest

from benchmarks.outage import DOWN
from benchmarks.virtual_service import VirtualService
from redrive import Config, ConfigError
from redrive.core.model.store import GRANTED


def service_with(rate, outcome=lambda _: None, *, apart=False, **settings):
    return VirtualService(outcome, {"shared_rate_limit": rate, "idempotency": {}, **settings}, apart=apart)


def calls(service):
    return len(service.handled_at) + service.failed_calls.total()


@pytest.mark.parametrize("settings", [{}, {"batch": {"size": 25}}])
def test_several_processes_keep_to_the_limit_together(settings):
    service = service_with("200/s", lambda _: DOWN, apart=True, breaker={"adaptive": False}, **settings)
    service.send(3000)
    service.run(10)
    assert calls(service) == pytest.approx(2000, rel=0.06)
    assert max(service.failed_calls.values()) > 1


def test_a_slow_limit_lets_one_call_through_at_a_time_and_counts_as_a_hold():
    service = service_with("1/m")
    service.send(10)
    service.run(150)
    assert calls(service) == 3
    assert service.engines[0].snapshot().partitions[0].is_held


def test_a_backlog_behind_the_limit_of_one_process_is_not_held():
    service = service_with("1000/s", rate_limit="10/s")
    service.send(100)
    service.run(3)
    assert not service.engines[0].snapshot().partitions[0].is_held


def test_a_process_that_goes_on_without_redis_keeps_to_the_limit_by_itself():
    service = service_with("200/s")
    service._store.serve = lambda requests: [GRANTED] * len(requests)
    service.send(3000)
    service.run(5)
    assert calls(service) == pytest.approx(1000, rel=0.05)


def test_a_shared_limit_needs_redis():
    with pytest.raises(ConfigError, match=r"handlers\.a\.shared_rate_limit: needs Redis"):
        Config(group="g", topics="t", handlers={"a": {"call": print, "shared_rate_limit": "5/s"}})
