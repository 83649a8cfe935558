import json

import pytest

from tests.support.registry import Registry


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def avsc(tmp_path):
    """Writes a schema, and gives the file's path."""

    def write(schema, name="schema"):
        path = tmp_path / f"{name}.avsc"
        path.write_text(json.dumps(schema))
        return str(path)

    return write
