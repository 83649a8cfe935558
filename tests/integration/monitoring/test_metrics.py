import re
import time
from unittest.mock import Mock

from redrive import Service
from redrive.adapters.kafka.errors import Denied
from redrive.core.blocking.looker import Looker
from tests.integration.monitoring.scraping import MonitoredReplica
from tests.support.programs import ROOT
from tests.support.waiting import wait_until

AN_HOUR = [{"delay": "1h"}]


def test_the_manual_lists_exactly_the_served_metrics_and_counters_start_at_zero(kafka, replicas):
    kafka.create()
    families = MonitoredReplica(replicas, kafka.settings()).families()
    rows = re.findall(
        r"^\| (`redrive_.*?) \|(.*?)\|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE
    )
    listed = {
        name: {"group", *re.findall(r"`(\w+)`", labels)}
        for names, labels in rows
        for name in re.findall(r"`(\w+)`", names)
    }
    served = {family.name + "_total" * (family.type == "counter"): family for family in families}
    assert set(served) == set(listed)
    for name, family in served.items():
        assert all(set(sample.labels) - {"le"} == listed[name] for sample in family.samples), name
        if family.type != "gauge":
            assert {sample.value for sample in family.samples} == {0}, name


def test_due_records_count_a_backlog_but_not_waiting_retries(kafka, replicas, tmp_path):
    kafka.create()
    # The buffer is so small that most of the records stay unread.
    service = MonitoredReplica(replicas, kafka.settings(retry_levels=AN_HOUR, buffer={"records": 200}))
    kafka.send(*({"id": id, "fail": 1} for id in range(1000)))
    service.wait_for(1000, "waiting_records", stage="retry-fast")
    service.wait_for(0, "lag_records", stage="main")
    assert service.values("due_records") == service.values("overdue_records") == [0, 0, 0]

    kafka.send(*({"id": id, "until": str(tmp_path / "never")} for id in range(1000)))
    service.wait_for(1000, "due_records")


def test_a_level_that_cannot_keep_up_reports_due_and_overdue_records(kafka, replicas, tmp_path):
    kafka.create()
    settings, gate = kafka.settings(retry_levels=[{"delay": "50ms"}]), tmp_path / "gate"
    gate.touch()
    main = MonitoredReplica(replicas, settings, "--stage", "main")
    kafka.send(*({"id": id, "fail": 1, "until": str(gate)} for id in range(100)))
    main.wait_for(100, "retries_total")
    gate.unlink()
    level = MonitoredReplica(replicas, settings, "--stage", "retry-fast")
    level.wait_for(100, "due_records")
    level.wait_for(100, "overdue_records")
    assert main.values("stage_running", stage="retry-fast") == [0]
    assert level.values("stage_running", stage="retry-fast") == [1]


def test_each_gauge_is_reported_only_by_the_replica_that_owns_its_partition(kafka, replicas):
    kafka.create()
    settings = kafka.settings(retry_levels=AN_HOUR)
    first = MonitoredReplica(replicas, settings)
    kafka.send(*({"id": id, "fail": 1} for id in range(30)), *({"id": id, "reject": True} for id in range(7)))
    first.wait_for(30, "waiting_records", stage="retry-fast")
    second = MonitoredReplica(replicas, settings)
    wait_until(lambda: kafka.members() == kafka.members(f"{kafka.group}-retry-fast") == [0, 1])

    def reported():
        return [
            first.values(metric, **labels) + second.values(metric, **labels)
            for metric, labels in [
                ("lag_records", {"stage": "main"}),
                ("waiting_records", {"stage": "retry-fast"}),
                ("dlq_pending_records", {}),
            ]
        ]

    wait_until(lambda: reported() == [[0], [30], [7]], explain=reported)


def test_the_series_of_a_revoked_partition_are_removed(kafka, replicas):
    topics = [kafka.topic, f"{kafka.topic}b"]
    for topic in topics:
        kafka.create(topic)
    # Round robin gives each member one of the two topics.
    assignor = {"partition.assignment.strategy": "roundrobin"}
    settings = kafka.settings(topics=topics, retry_levels=AN_HOUR, kafka=assignor)

    def reported(service):
        return sorted(
            {each.labels["topic"] for each in gauges(service) if each.labels.get("topic") in topics}
        )

    def gauges(service):
        return [each for family in service.families() if family.type == "gauge" for each in family.samples]

    first = MonitoredReplica(replicas, settings)
    wait_until(lambda: reported(first) == topics)
    second = MonitoredReplica(replicas, settings)
    wait_until(lambda: sorted([reported(first), reported(second)]) == [[topic] for topic in topics])


def test_error_texts_add_no_series_and_error_types_add_a_limited_number(kafka, replicas):
    kafka.create()
    service = MonitoredReplica(
        replicas, kafka.settings(handler="tests.integration.monitoring.failing_handler:handle")
    )
    kafka.send({"id": 0})
    service.wait_for(1, "dlq_pending_records")
    service.wait_for(4, "stage_partitions")
    before = len(service.samples())

    kafka.send(*({"id": id} for id in range(5000)))
    service.wait_for(5001, "errors_total")
    assert len(service.samples()) == before

    kafka.send(*({"id": id, "type": f"Error{id}"} for id in range(200)))
    service.wait_for(5201, "errors_total")
    assert len(service.samples()) == before + 49
    assert service.total("errors_total", error_type="other") == 151


def test_an_open_breaker_shows_in_the_breaker_state_gauge(kafka, replicas):
    kafka.create()
    service = MonitoredReplica(
        replicas, kafka.settings(retry_levels=AN_HOUR, breaker={"main": True, "threshold": 2})
    )
    assert service.values("breaker_state", stage="main") == [0]
    kafka.send({"id": 1, "fail": 1}, {"id": 2, "fail": 1})
    service.wait_for(1, "breaker_state", stage="main")


def test_a_refused_dead_letter_is_not_counted_as_written_and_ages_toward_retention(kafka, replicas):
    kafka.create(retention_ms=3_600_000)
    service = MonitoredReplica(replicas, kafka.settings(retry_levels=AN_HOUR))
    kafka.alter(kafka.dlq, max_message_bytes=100)
    kafka.send({"id": 1, "reject": True}, timestamp=int((time.time() - 1800) * 1000))
    wait_until(lambda: service.total("forwards_refused_total", topic=kafka.dlq))
    wait_until(lambda: 0.5 <= service.total("retention_used_ratio", stage="main") < 0.6)
    assert service.total("dead_letters_total") == 0

    kafka.alter(kafka.dlq, max_message_bytes=1_000_000)
    service.wait_for(1, "dead_letters_total")
    service.wait_for(0, "retention_used_ratio", stage="main")


def test_messages_behind_a_retry_count_as_moved_and_waiting_but_never_as_retries(kafka, replicas):
    kafka.create()
    service = MonitoredReplica(replicas, kafka.settings(retry_levels=AN_HOUR))
    kafka.send_all({"key": "ab"[id % 2], "value": {"id": id, "fail": id < 2}} for id in range(8))
    service.wait_for(6, "moved_total")
    service.wait_for(2, "blocked_keys")
    service.wait_for(6, "waiting_records", stage="retry-waiting")
    assert service.values("retries_total") == [2]
    assert service.values("due_records") == service.values("overdue_records") == [0, 0, 0]
    assert service.values("capped_partitions") == service.values("look_failing") == [0]


def test_a_capped_partition_is_reported_and_asks_for_no_more_replicas(kafka, replicas):
    kafka.create()
    settings = kafka.settings(retry_levels=AN_HOUR, buffer={"bytes": "1MiB", "scratch": "2MiB"})
    service = MonitoredReplica(replicas, settings)
    kafka.send_all({"key": "a", "value": {"id": id, "fail": 1, "pad": "x" * 50_000}} for id in range(200))
    service.wait_for(1, "capped_partitions")
    assert service.values("due_records", stage="main") == [0]


def test_a_look_that_keeps_failing_is_reported_until_it_succeeds(kafka, monkeypatch):
    kafka.create()
    with Service(kafka.config(lambda message: None)) as service:

        def shows(value):
            return f'redrive_look_failing{{group="{kafka.group}"}} {value}'.encode() in service.metrics()

        with monkeypatch.context() as patch:
            patch.setattr(Looker, "steps", Mock(side_effect=Denied("Not allowed.")))
            wait_until(lambda: shows(1.0))
        wait_until(lambda: shows(0.0))
