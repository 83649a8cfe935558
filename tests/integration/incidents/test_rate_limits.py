"""Tests the automatic and the shared rate limit. `benchmarks.rate_limits` measures how close they come."""

from tests.support.endpoint import LimitedEndpoint
from tests.support.waiting import wait_until


def test_two_replicas_find_an_endpoints_limit(kafka, two_replicas, send):
    endpoint = LimitedEndpoint(30)
    try:
        levels = [{"delay": "200ms", "max_attempts": 10}]
        two_replicas(handler={"url": endpoint.url}, rate_limit="auto", retry_levels=levels)
        send(range(400))
        wait_until(lambda: endpoint.accepted.total() >= 400, timeout=150)
    finally:
        endpoint.close()
    assert endpoint.refused.total() < 200
    assert kafka.count(kafka.dlq) == 0


def test_two_replicas_keep_to_a_shared_limit_together(replicas, two_replicas, send, redis, cli):
    two_replicas(shared_rate_limit="40/s", idempotency={"redis_url": redis.url})
    send(range(20_000))
    wait_until(lambda: [hold["cause"] for hold in cli.json("status")[0]["holds"]] == ["shared-limit"])
    replicas.wait_for(300)
    calls = replicas.events("call")
    assert len({each.pid for each in calls}) == 2
    assert len(calls) <= 1.1 * 40 * (max(each.time for each in calls) - min(each.time for each in calls))
