import pytest

from tests.support.kubernetes import Containers


@pytest.fixture
def containers(tmp_path):
    with Containers(tmp_path) as started:
        yield started
