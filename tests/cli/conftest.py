import json
import os

import pytest


@pytest.fixture(autouse=True)
def _empty_directory_and_no_variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("REDRIVE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def configure(kafka, tmp_path):
    """Writes `redrive.yaml` for the test's topic."""
    return lambda **changes: (tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings(**changes)))
