from tests.integration.monitoring.scraping import MonitoredReplica
from tests.support.kafka import Kafka
from tests.support.waiting import wait_until


def test_a_service_is_live_on_an_empty_topic_without_partitions_and_without_kafka(own_broker, replicas):
    kafka = Kafka(own_broker.address)
    kafka.create()
    settings = kafka.settings(kafka={"session.timeout.ms": 6000}, retry_levels=[{"delay": "1s"}])
    both = [MonitoredReplica(replicas, settings) for _ in range(2)]

    def assert_healthy():
        # The engine's loop answers each scrape, so a successful scrape proves that the loop is running right
        # now.
        assert all(each.total("stage_running") == 3 for each in both)
        assert {each.probe(name) for each in both for name in ("livez", "readyz")} == {200}

    wait_until(lambda: kafka.members() == [0, 1])
    wait_until(lambda: sorted(each.total("stage_partitions", stage="main") for each in both) == [0, 1])
    assert_healthy()

    own_broker.kill()

    def sessions_have_expired():
        assert_healthy()
        return not any(each.total("stage_partitions") for each in both)

    wait_until(sessions_have_expired)
    assert_healthy()


def test_a_draining_service_is_live_but_not_ready(kafka, replicas, tmp_path):
    kafka.create()
    service = MonitoredReplica(replicas, kafka.settings())
    kafka.send({"id": 1, "until": str(tmp_path / "gate")})
    replicas.wait_for(1, "call")
    service.process.terminate()
    wait_until(lambda: service.probe("readyz") == 503)
    assert service.probe("livez") == 200
    (tmp_path / "gate").touch()
    assert service.process.wait(60) == 0


def test_a_service_is_live_while_redis_is_down_and_reports_the_outage(kafka, replicas, redis):
    kafka.create()
    service = MonitoredReplica(
        replicas, kafka.settings(idempotency={"redis_url": redis.url, "key": "value.id"})
    )
    redis.kill()
    kafka.send({"id": 1})
    service.wait_for(0, "redis_up")
    assert service.probe("livez") == service.probe("readyz") == 200
    redis.start()
    service.wait_for(1, "redis_up")
