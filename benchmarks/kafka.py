"""Provides the broker that the benchmarks run on."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.broker import Broker


@contextmanager
def kafka_address():
    """Yields TEST_KAFKA_ADDRESS if it is set. Otherwise runs a broker until the `with` block ends."""
    if address := os.environ.get("TEST_KAFKA_ADDRESS"):
        yield address
        return
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory), java_options=["-Xmx1g", "-XX:+UseSerialGC"]) as broker,
    ):
        yield broker.address
