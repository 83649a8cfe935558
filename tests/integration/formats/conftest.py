import pytest

from redrive.adapters.formats.avro import schema_cache
from tests.support.registry import Apicurio, Registry


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture(scope="module")
def apicurio():
    with Apicurio() as server:
        yield server


@pytest.fixture(autouse=True)
def brief_wait_for_unknown_ids(monkeypatch):
    monkeypatch.setattr(schema_cache, "_UNKNOWN_SECONDS", 1.0)
