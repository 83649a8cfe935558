import pytest

from tests.system.deploy.kubernetes import Containers


@pytest.fixture
def containers(tmp_path):
    with Containers(tmp_path) as started:
        yield started
