import errno
import os

import pytest

from tests.support.letters import letter, prepare


@pytest.mark.parametrize("hard_links", [True, False])
def test_an_export_syncs_its_data_and_then_its_name(kafka, letters, tmp_path, monkeypatch, hard_links):
    def refuse(*_paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    prepare(kafka)
    kafka.send_all([letter(kafka, 0)], kafka.dlq)
    path, synced = tmp_path / "letters.jsonl", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.exists())))
    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    assert letters.export(path) == 1
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
    assert list(tmp_path.iterdir()) == [path]
