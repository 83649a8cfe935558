"""Measures the automatic and the shared rate limit, with two replicas: python -m benchmarks.rate_limits"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.kafka import kafka_address
from tests.support.endpoint import LimitedEndpoint
from tests.support.kafka import Kafka
from tests.support.redis import RedisServer
from tests.support.replicas import Replicas
from tests.support.waiting import wait_until

SETTLE_SECONDS, MEASURED_SECONDS = 6, 20


def measure(address, limits, **settings):
    """Yields a line for each of the limits that the endpoint has in turn."""
    kafka = Kafka(address)
    kafka.create(partitions=2)
    with (
        tempfile.TemporaryDirectory() as directory,
        Replicas(Path(directory)) as replicas,
        closing(LimitedEndpoint(limits[0])) as endpoint,
    ):
        for _ in range(2):
            replicas.start(kafka.settings(handler={"url": endpoint.url}, retry_levels=[{}] * 4, **settings))
        wait_until(lambda: kafka.members() == [1, 1])
        kafka.send_all({"value": {"id": id}, "partition": id % 2} for id in range(20_000))
        for endpoint.limit in limits:
            start = int(time.time()) + SETTLE_SECONDS
            time.sleep(SETTLE_SECONDS + MEASURED_SECONDS)
            seconds = range(start, start + MEASURED_SECONDS)
            accepted, refused = (
                sum(each[n] for n in seconds) for each in (endpoint.accepted, endpoint.refused)
            )
            yield (
                f"{accepted / MEASURED_SECONDS:.0f} accepted a second of {endpoint.limit}, "
                f"{refused / (accepted + refused):.1%} refused, {kafka.count(kafka.dlq)} dead letters"
            )


if __name__ == "__main__":
    with (
        kafka_address() as address,
        tempfile.TemporaryDirectory() as directory,
        RedisServer(Path(directory)) as redis,
    ):
        for line in measure(address, [200, 50], rate_limit="auto"):
            print(f"rate_limit: auto: {line}", flush=True)
        for line in measure(
            address, [10_000], shared_rate_limit="200/s", idempotency={"redis_url": redis.url}
        ):
            print(f"shared_rate_limit: 200/s: {line}", flush=True)
