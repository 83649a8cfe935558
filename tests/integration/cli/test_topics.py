import json

from tests.support.kafka import redrive


def test_plan_lists_topics_groups_and_acls_and_creates_nothing(kafka, configure):
    kafka.create(partitions=3)
    configure()
    printed = redrive("topics", "plan").stdout
    rows = [line.split()[:4] for line in printed.splitlines()]
    assert [kafka.dlq, "missing", "3", "1"] in rows
    assert ["group", f"{kafka.group}-retry-fast", "Read"] in rows
    assert " \n" not in printed
    lines = [json.loads(line) for line in redrive("topics", "plan", "--json").stdout.splitlines()]
    assert {line["exists"] for line in lines if "topic" in line} == {False}


def test_apply_creates_topics_that_match_the_source_and_leaves_existing_ones_alone(kafka, configure):
    kafka.create(partitions=2, cleanup_policy="compact", max_message_bytes=3_000_000)
    kafka.create(kafka.fast, retention_ms=-1)
    configure()
    assert f"created  {kafka.dlq}\n" in redrive("topics", "apply").stdout
    settings = kafka.describe(kafka.dlq)
    assert len(kafka.topics()[kafka.dlq].partitions) == 2
    assert settings["cleanup.policy"] == "delete"
    assert int(settings["max.message.bytes"]) >= 3_000_000 + 16_384
    assert kafka.describe(kafka.fast)["retention.ms"] == "-1"
    again = redrive("topics", "apply", "--json").stdout
    assert {json.loads(line)["created"] for line in again.splitlines()} == {False}
