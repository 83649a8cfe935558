from tests.support.kafka import redrive


def test_check_prints_the_schedule_and_reaches_kafka_without_creating_anything(kafka):
    kafka.create()
    done = redrive("check", "-b", kafka.address, "-t", kafka.topic, "-g", kafka.group)
    assert done.returncode == 0, done.stderr
    assert "     11  retry-very-slow  30m ±50%  1h11m" in done.stdout.splitlines()
    assert " \n" not in done.stdout
    assert "Kafka answers" in done.stderr
    assert "will create 7 missing topics." in done.stderr
    assert kafka.dlq not in kafka.topics()


def test_check_warns_of_existing_topics_that_would_lose_records(kafka, configure):
    kafka.create()
    kafka.create(kafka.dlq, cleanup_policy="compact", retention_ms=60_000, max_message_bytes=1000)
    configure()
    done = redrive("check")
    assert done.returncode == 0
    for risk in ["is compacted", "keeps records for 1m", "cannot hold"]:
        assert f"warning: {kafka.dlq} {risk}" in done.stderr


def test_check_names_missing_topics_that_the_service_may_not_create(kafka, configure):
    kafka.create()
    configure(create_topics=False)
    done = redrive("check")
    assert done.returncode == 1
    assert kafka.dlq in done.stderr
