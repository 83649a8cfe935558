"""A partition that cannot make progress must not hold back the others."""

import pytest

from redrive import BusinessError, Defer, Service
from tests.support.waiting import wait_until

FAILING, HEALTHY = 8000, 20_000
BLOCKS = {
    "a deferral without levels": (lambda: Defer("1h"), {"retry_levels": []}),
    "the DLQ's rate limit": (BusinessError, {"dlq": {"rate_limit": "1/s"}}),
    "refused forwards": (ConnectionError, {}),
}


@pytest.mark.parametrize("other_topic", [False, True], ids=["one topic", "two topics"])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_blocked_partition_does_not_hold_back_healthy_records(kafka, block, other_topic):
    (error, settings), failed, handled = BLOCKS[block], [], set()

    def handle(message):
        if message.value == "failing":
            failed.append(message.offset)
            raise error()
        handled.add(message.offset)

    topics = [kafka.topic, f"{kafka.topic}b"]
    for topic in topics:
        kafka.create(topic, partitions=2)
    if block == "refused forwards":
        kafka.create(kafka.fast, max_message_bytes=100)
    kafka.send_all({"value": "failing", "key": str(key), "partition": 0} for key in range(FAILING))
    # With this buffer the blocked partition fills its share, so it is also told to stop fetching.
    config = kafka.config(
        handle, topics=topics, buffer={"records": 20_000}, shutdown_timeout="1s", **settings
    )
    with Service(config):
        wait_until(lambda: len(failed) >= 1000)
        healthy = ({"value": "healthy", "key": str(key), "partition": 1} for key in range(HEALTHY))
        kafka.send_all(healthy, topics[other_topic])
        wait_until(lambda: len(handled) == HEALTHY, explain=lambda: f"{len(handled)} were handled")
    assert len(set(failed)) < FAILING
