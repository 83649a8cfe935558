import re
import time

from tests.integration.monitoring.scraping import Watched
from tests.support.programs import ROOT
from tests.support.waiting import wait_until

AN_HOUR = [{"delay": "1h"}]


def test_the_manual_lists_exactly_what_is_served_and_it_starts_at_zero(kafka, replicas):
    kafka.create()
    families = Watched(replicas, kafka.settings()).families()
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


def test_retries_that_wait_are_no_reason_to_scale_but_a_backlog_is(kafka, replicas, tmp_path):
    kafka.create()
    # Most of the records stay unread behind so small a buffer.
    service = Watched(replicas, kafka.settings(retry_levels=AN_HOUR, buffer={"records": 200}))
    kafka.send(*({"id": id, "fail": 1} for id in range(1000)))
    service.wait_for(1000, "waiting_records", stage="retry-fast")
    service.wait_for(0, "lag_records", stage="main")
    assert service.values("due_records") == service.values("overdue_records") == [0, 0]

    kafka.send(*({"id": id, "until": str(tmp_path / "never")} for id in range(1000)))
    service.wait_for(1000, "due_records")


def test_a_level_that_cannot_keep_up_is_a_reason_to_scale(kafka, replicas, tmp_path):
    kafka.create()
    settings, gate = kafka.settings(retry_levels=[{"delay": "50ms"}]), tmp_path / "gate"
    gate.touch()
    main = Watched(replicas, settings, "--stage", "main")
    kafka.send(*({"id": id, "fail": 1, "until": str(gate)} for id in range(100)))
    main.wait_for(100, "retries_total")
    gate.unlink()
    level = Watched(replicas, settings, "--stage", "retry-fast")
    level.wait_for(100, "due_records")
    level.wait_for(100, "overdue_records")
    assert main.values("stage_running", stage="retry-fast") == [0]
    assert level.values("stage_running", stage="retry-fast") == [1]


def test_replicas_share_the_gauges_and_series_leave_with_their_partitions(kafka, replicas):
    kafka.create()
    settings = kafka.settings(retry_levels=AN_HOUR)
    first = Watched(replicas, settings)
    kafka.send(*({"id": id, "fail": 1} for id in range(30)), *({"id": id, "reject": True} for id in range(7)))
    first.wait_for(30, "waiting_records", stage="retry-fast")
    second = Watched(replicas, settings)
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


def test_a_revoked_partitions_series_go(kafka, replicas):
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

    first = Watched(replicas, settings)
    wait_until(lambda: reported(first) == topics)
    second = Watched(replicas, settings)
    wait_until(lambda: sorted([reported(first), reported(second)]) == [[topic] for topic in topics])


def test_neither_the_texts_nor_the_types_of_errors_add_series_without_end(kafka, replicas):
    kafka.create()
    service = Watched(replicas, kafka.settings(handler="tests.integration.monitoring.failing_handler:handle"))
    kafka.send({"id": 0})
    service.wait_for(1, "dlq_pending_records")
    service.wait_for(5, "stage_partitions")
    before = len(service.samples())

    kafka.send(*({"id": id} for id in range(5000)))
    service.wait_for(5001, "errors_total")
    assert len(service.samples()) == before

    kafka.send(*({"id": id, "type": f"Error{id}"} for id in range(200)))
    service.wait_for(5201, "errors_total")
    assert len(service.samples()) == before + 49
    assert service.total("errors_total", error_type="other") == 151


def test_an_open_breaker_shows(kafka, replicas):
    kafka.create()
    service = Watched(replicas, kafka.settings(retry_levels=AN_HOUR, breaker={"main": True, "threshold": 2}))
    assert service.values("breaker_state", stage="main") == [0]
    kafka.send({"id": 1, "fail": 1}, {"id": 2, "fail": 1})
    service.wait_for(1, "breaker_state", stage="main")


def test_a_refused_dead_letter_is_not_counted_as_written_and_ages_toward_retention(kafka, replicas):
    kafka.create(retention_ms=3_600_000)
    service = Watched(replicas, kafka.settings(retry_levels=AN_HOUR))
    kafka.alter(kafka.dlq, max_message_bytes=100)
    kafka.send({"id": 1, "reject": True}, timestamp=int((time.time() - 1800) * 1000))
    wait_until(lambda: service.total("forwards_refused_total", topic=kafka.dlq))
    wait_until(lambda: 0.5 <= service.total("retention_used_ratio", stage="main") < 0.6)
    assert service.total("dead_letters_total") == 0

    kafka.alter(kafka.dlq, max_message_bytes=1_000_000)
    service.wait_for(1, "dead_letters_total")
    service.wait_for(0, "retention_used_ratio", stage="main")
