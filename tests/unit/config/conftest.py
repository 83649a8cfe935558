import pytest

from redrive import Config, ConfigError


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    """Return a function that writes `redrive.yaml` and loads it.

    A string is appended to a minimal config with a group and a topic. Bytes are written as the whole file.
    """

    def save_and_load(content=""):
        data = content if isinstance(content, bytes) else f"group: g\ntopics: [t]\n{content}".encode()
        (tmp_path / "redrive.yaml").write_bytes(data)
        return Config.load("redrive.yaml")

    return save_and_load


@pytest.fixture
def load_error(load):
    """Return a function that loads an invalid config and returns the error message."""

    def error_message(content=""):
        with pytest.raises(ConfigError) as raised:
            load(content)
        return str(raised.value)

    return error_message
