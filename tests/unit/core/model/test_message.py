import pytest

from redrive import BusinessError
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


def test_an_error_that_was_kept_for_a_hook_does_not_carry_one_messages_context_into_anothers_trace():
    shared, seen = BusinessError("no"), []

    def handle(message):
        if message.value == "private":
            try:
                raise KeyError(message.value)
            except KeyError:
                raise shared  # noqa: B904
        raise shared

    harness = Harness(handle, {"on_dead_letter": lambda _, error: seen.append(error.__context__)})
    harness.send("private")
    harness.send("public")
    assert ["KeyError" in letter.stacktrace for letter in harness.dead_letters] == [True, False]
    assert [type(context) for context in seen] == [KeyError, type(None)]
    assert harness.dead_letters[1].stacktrace.count("in handle") == 1
