import json

import pytest


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def configure(kafka, tmp_path):
    """A function that writes `redrive.yaml` for the test's topic."""
    return lambda **changes: (tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings(**changes)))
