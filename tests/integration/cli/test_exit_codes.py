"""Exit codes of commands that fail on Kafka. tests/unit/cli/test_usage.py covers bad usage."""

import socket

import pytest

from tests.support.kafka import redrive

SERVICE = ["-g", "g", "-t", "t"]


def test_unreachable_kafka_exits_1_and_names_the_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = redrive("check", *SERVICE, "-b", address)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Cannot reach Kafka at {address}")


@pytest.mark.parametrize("command", ["check", "topics apply", "produce {}", "run app:handle"])
def test_a_missing_topic_exits_1_and_is_not_created(kafka, configure, tmp_path, command):
    configure()
    (tmp_path / "app.py").write_text("def handle(message): ...")
    done = redrive(*command.format(kafka.topic).split(), stdin="{}")
    assert done.returncode == 1
    assert f"The topic {kafka.topic} does not exist" in done.stderr
    assert kafka.topic not in kafka.topics()
