import pytest

from redrive.config.advice import warnings


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("max_retries: 8", "retry-very-slow is unreachable"),
        ("retry_window: 5m", "retry-very-slow is unreachable"),
        ("initial_delay: 2s\nretry_levels: [{delay: 1s}]", "initial_delay is ignored"),
        ("dlq_topic_suffix: dead\ndlq: {topic: all}", "dlq_topic_suffix is ignored"),
        ("retry_levels: [{enable_jitter: false, jitter_percent: 0.2}]", "jitter_percent is ignored"),
        ("breaker: {threshold: 3}\nretry_levels: [{}]", "breaker.threshold is ignored"),
        ("max_delay: 10m", "retry_levels[3].delay is cut to 10m"),
    ],
)
def test_a_setting_without_effect_gives_one_warning(load, text, warning):
    (found,) = warnings(load(text))
    assert warning in found


def test_a_misspelt_variable_gives_a_warning_and_a_kubernetes_one_does_not(load, monkeypatch):
    for name in ["REDRIVE_CONCURENCY", "REDRIVE_PORT", "REDRIVE_SERVICE_HOST", "REDIS_PORT"]:
        monkeypatch.setenv(name, "4")
    assert warnings(load()) == [
        "The variable REDRIVE_CONCURENCY is ignored. Did you mean REDRIVE_CONCURRENCY?"
    ]
