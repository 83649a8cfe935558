import time

import pytest

from redrive import Config, ConfigError


@pytest.mark.parametrize(
    ("text", "key", "advice"),
    [
        ("max_retrys: 3", "max_retrys", "Did you mean max_retries?"),
        ("maxRetries: 3", "maxRetries", "Did you mean max_retries?"),
        ("retry_levels: [{dealy: 1s}]", "retry_levels[0].dealy", "Did you mean delay?"),
        ("group: again", "group", "is given again on line 3. Keep one"),
        ("dlq: {topic: a, topic: b}", "dlq.topic", "is given again"),
        ("retry_levels: [{}, {delay: 30}]", "retry_levels[1].delay", '"30" has no unit. Write 30s or 30ms.'),
        ("retry_levels: [{delay: 3M}]", "retry_levels[0].delay", "Write 3m for minutes, or 90d for months."),
        ("rate_limit: 30/M", "rate_limit", "Write 30/m for minutes"),
        ("kafka: {auto.offset.reset: end}", "kafka.auto.offset.reset", "to earliest or latest"),
        ("timeout: 1m30", "timeout", "is not a duration"),
        ("timeout: -5s", "timeout", "is not a duration"),
        ("timeout: 0s", "timeout", "is zero"),
        ("retry_levels: [{jitter_percent: 10}]", "retry_levels[0].jitter_percent", "Write 0.1 or 10%."),
        ("retry_levels: [{jitter_percent: nan}]", "retry_levels[0].jitter_percent", "from 0% to 100%"),
        ("retry_levels: [{level: 2}]", "retry_levels[0].level", "replaces all the default levels"),
        ("retry_levels: [{topic_suffix: main}]", "retry_levels", "its own topic_suffix"),
        ("retry_levels: [{topic_suffix: dlq}]", "retry_levels", "the name of two topics"),
        (f"retry_levels: [{'{}, ' * 21}]", "retry_levels", "Give at most 20."),
        ("max_retries: 11", "max_retries", "above the 10"),
        ("concurrency: many", "concurrency", "a whole number"),
        ("concurrency: 0", "concurrency", "equal to 1"),
        ("processes: 10000", "processes", "equal to 256"),
        ("ordering: random", "ordering", "'key'"),
        ("handler: app.handle", "handler", "Write module:function"),
        ("dlq: {retention: 10m}", "dlq.retention", "would delete a retry"),
        ("buffer: {bytes: lots}", "buffer.bytes", "64MiB"),
        ("kafka: broker", "kafka", "must be a map"),
        ("kafka: {sasl.jaas.config: x}", "kafka.sasl.jaas.config", "Use sasl.username and sasl.password."),
        ("kafka: {consumer: {max.poll.records: 5}}", "kafka.consumer.max.poll.records", "Java client"),
        ("kafka: {enable.auto.commit: true}", "kafka.enable.auto.commit", "cannot be changed"),
        ("kafka: {producer: {acks: 1}}", "kafka.producer.acks", "cannot be changed"),
        ("kafka: {topic.acks: 0}", "kafka.topic.acks", "cannot be changed"),
        ("kafka: {enable.idempotence: false}", "kafka.enable.idempotence", "cannot be changed"),
        ("kafka: {group.id: other}", "kafka.group.id", "top-level `group`"),
        ("dlq: {topic: t}", "topics", "endless loop"),
        ("handler: !env HANDLER", "handler", "Use ${VAR}"),
        ("dlq:\n\ttopic: x", "line 4", "Indent with spaces"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(load_error, text, key, advice):
    message = load_error(text)
    assert message.startswith(f"redrive.yaml: {key}: ")
    assert advice in message


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"", "holds no settings"),
        (b"- a\n", "holds no settings"),
        ("group:\xa0g\ntopics: t".encode(), "line 1: has a no-break space"),
        (b"topics: t", "group: is required"),
        (b"group: g\ntopics: []", "topics: is empty"),
        (b"group: g\ntopics: a b", "is not a name that Kafka takes"),
        (b"group: g\n# caf\xe9\n", "line 2: is not UTF-8"),
        (b"group: a\n---\ngroup: b", "several YAML documents"),
    ],
)
def test_a_file_that_describes_no_service_is_refused(load_error, data, advice):
    assert advice in load_error(data)


@pytest.mark.parametrize("own", ["t-retry-fast", "t-retry-very-slow", "t-dlq"])
def test_a_service_cannot_read_its_own_topics_as_sources(own):
    with pytest.raises(ConfigError, match="own topics"):
        Config(group="g", topics=["t", own])


def test_all_invalid_values_are_reported_together(load_error):
    assert len(load_error("timeout: 5\nconcurrency: x").splitlines()) == 2


def test_a_syntax_error_does_not_quote_a_secret(load_error):
    assert "hunter2" not in load_error("kafka: {sasl.password: hunter2: [}")


ALIASES = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("#" * (1 << 20), "larger than 1 MB", id="large"),
        pytest.param(ALIASES, "expands beyond 1 MB", id="aliases"),
        pytest.param("x-a: &a [*a]", "nests too deeply", id="circular"),
        pytest.param("x-a: " + "[" * 100_000, "nests too deeply", id="deep"),
    ],
)
def test_a_huge_config_is_refused_quickly(load_error, text, cause):
    started = time.process_time()
    assert cause in load_error(text)
    assert time.process_time() - started < 3
