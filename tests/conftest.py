import compileall
import json
import os
import signal

import pytest
from hypothesis import settings

from tests.support.broker import Broker
from tests.support.kafka import Kafka
from tests.support.programs import ROOT
from tests.support.redis import RedisServer
from tests.support.replicas import Replicas

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"]
)
settings.load_profile("seeded")

# REDRIVE_* variables from the developer's shell would override the tests' own settings.
for name in [name for name in os.environ if name.startswith("REDRIVE_")]:
    del os.environ[name]

# A shell starts a background job with SIGINT ignored. The programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart():
    # With PYTHONDONTWRITEBYTECODE set, each `redrive` process that a test starts would compile the package.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        compileall.compile_dir(ROOT / "consumer", quiet=1)


def pytest_collection_modifyitems(items):
    """Puts the slow tests first, and then those with a broker of their own.

    Each worker starts with a consecutive share of the tests, so these seldom run at the same time.
    """
    items.sort(key=lambda item: (not item.get_closest_marker("slow"), "own_broker" not in item.fixturenames))


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    if address := os.environ.get("TEST_KAFKA_ADDRESS"):
        yield address
        return
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker.address


@pytest.fixture
def kafka(kafka_address):
    """A client for a real broker, with a topic name and a group name that are unique to this test."""
    kafka = Kafka(kafka_address)
    yield kafka
    kafka.clean_up()


@pytest.fixture
def own_broker(tmp_path):
    """A broker for this test alone, so the test may stop it."""
    with Broker(tmp_path / "kafka") as broker:
        yield broker


@pytest.fixture
def replicas(tmp_path):
    """Starts `redrive run` processes, and kills any that still run when the test ends."""
    with Replicas(tmp_path, forks=True) as started:
        yield started


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def avsc(tmp_path):
    """A function that writes an Avro schema to a file and returns the file's path."""

    def write(schema, name="schema"):
        path = tmp_path / f"{name}.avsc"
        path.write_text(json.dumps(schema))
        return str(path)

    return write
