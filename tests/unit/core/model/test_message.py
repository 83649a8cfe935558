import pytest

from redrive.testing import Harness


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_retries": 2}, [False, False, True]),
        ({"max_retries": 0}, [True]),
        ({"retry_window": "10s"}, [False, False, False, False, True]),
    ],
)
def test_is_last_attempt_is_true_exactly_when_a_transient_failure_is_dead_lettered(settings, expected):
    seen = []

    def handle(message):
        seen.append(message.is_last_attempt)
        raise ConnectionError

    harness = Harness(handle, settings)
    harness.send(1)
    harness.drain()
    assert (seen, len(harness.dead_letters)) == (expected, 1)


def test_the_correlation_id_is_the_header_or_else_the_idempotency_key():
    harness = Harness(lambda _: None)
    harness.send(1, headers={"correlation-id": "c\x1b", "idempotency-key": "k"})
    harness.send(2, headers={"idempotency-key": "k"})
    assert [message.correlation_id for message in harness.calls] == ["c\\x1b", "k"]
