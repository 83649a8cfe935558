"""A level's breaker spares the messages that block keys only while nothing shows that the handler works."""

from redrive.testing import Harness


def test_bad_records_that_block_keys_reach_the_dlq_while_other_records_succeed():
    def handle(message):
        if message.value == "bad":
            raise ConnectionError("refused")

    harness = Harness(handle)
    for number in range(15):
        harness.send(b'"bad"', key=f"bad-{number}")
        harness.send({}, key=f"good-{number}")
    harness.send({}, key="bad-0")
    for _ in range(300):
        harness.send({}, key="good")
        harness.advance("30s")
    assert len(harness.dead_letters) == 15
    assert len(harness.failures) < 200  # The ladder has 165 calls, and a few probes spend no attempt.
    assert harness.waiting == []
