import pytest

from tests.integration.apps.postgres import PostgresServer


@pytest.fixture
def postgres():
    with PostgresServer() as server:
        yield server
