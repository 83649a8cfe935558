from datetime import timedelta

import pytest

from redrive import Config


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("30s", 30),
        ("30 s", 30),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("5.seconds", 5),
        ("1.5 Minutes", 90),
        ("250ms", 0.25),
    ],
)
def test_durations_are_read_as_people_write_them(load, written, seconds):
    assert load(f"timeout: {written}").timeout == seconds


def test_python_takes_a_timedelta():
    assert Config(group="g", topics="t", timeout=timedelta(minutes=2)).timeout == 120


@pytest.mark.parametrize("written", ["0.1", ".1", "10%", "10 %"])
def test_jitter_is_a_fraction_or_a_percentage(load, written):
    assert load(f"retry_levels:\n- jitter_percent: {written}").ladder().levels[0].jitter == 0.1


@pytest.mark.parametrize(
    ("written", "size"),
    [("4096", 4096), ("2MB", 2_000_000), ("2 MiB", 2 << 20), ("2M", 2_000_000), ("2Mi", 2 << 20)],
)
def test_sizes_are_decimal_or_binary(load, written, size):
    assert load(f"buffer: {{bytes: {written}}}").buffer.bytes == size


@pytest.mark.parametrize(
    ("written", "topics"), [("a", ["a"]), ("a, b", ["a", "b"]), ("[no, 010]", ["no", "010"])]
)
def test_topics_are_a_string_or_a_list(load, written, topics):
    assert load(f"group: g\ntopics: {written}".encode()).topics == topics


def test_a_password_that_looks_like_a_number_is_kept_as_written(load):
    assert load("kafka: {sasl.password: 0123}").kafka.shared["sasl.password"] == "0123"


def test_a_key_with_nothing_after_it_takes_its_default(load):
    assert load("kafka:\ndlq:\nconcurrency:").concurrency == 16


def test_levels_can_share_an_anchor(load):
    config = load("x-level: &level {max_attempts: 7}\nretry_levels: [{<<: *level, delay: 2s}, *level]")
    assert [(level.delay, level.max_attempts) for level in config.ladder().levels] == [(2, 7), (30, 7)]


def test_a_fixed_property_may_be_spelled_out_with_redrives_own_value(load):
    assert load("kafka: {acks: all, enable.auto.commit: false}").kafka.shared["acks"] == "all"
