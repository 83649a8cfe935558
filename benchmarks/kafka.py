import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.broker import Broker


@contextmanager
def kafka_address():
    """That of TEST_KAFKA_ADDRESS, or of a broker that lives as long as the block."""
    if address := os.environ.get("TEST_KAFKA_ADDRESS"):
        yield address
        return
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory), java_options=["-Xmx1g", "-XX:+UseSerialGC"]) as broker,
    ):
        yield broker.address
