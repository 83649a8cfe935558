import pytest

from redrive import Config, ConfigError


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    """Saves `redrive.yaml` and loads it. Text follows a group and a topic; bytes are the whole file."""

    def saved(content=""):
        data = content if isinstance(content, bytes) else f"group: g\ntopics: [t]\n{content}".encode()
        (tmp_path / "redrive.yaml").write_bytes(data)
        return Config.load("redrive.yaml")

    return saved


@pytest.fixture
def refusal(load):
    def told(content=""):
        with pytest.raises(ConfigError) as raised:
            load(content)
        return str(raised.value)

    return told
