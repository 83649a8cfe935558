import errno
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from redrive import Category, Message
from redrive.adapters.handlers.file import FileHandler
from redrive.core.model.record import Record
from redrive.testing import Harness
from tests.support.programs import ROOT


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spool" / "search" / "events.jsonl"


def message(offset, value=b"{}", key=None, headers=()):
    return Message(None, None, Record("vendor-events", 2, offset, 1_700_000_000_123, key, value, headers))


def offsets(path):
    return [json.loads(line)["offset"] for line in path.read_bytes().splitlines()]


def test_lines_match_the_golden_file(path):
    headers = [("idempotency-key", b"order-1"), ("tag", b"\xff"), ("tag", None)]
    FileHandler(path)(
        [
            message(0, '{\n"vendor": "Müller"}'.encode(), b"acme", headers),
            message(1, b"\x00\xff\n", b"\x80"),
            message(2, None, b"acme"),
            message(3, b"", b""),
        ]
    )
    assert path.read_bytes() == (ROOT / "tests/golden/spool.jsonl").read_bytes()


def test_a_new_file_has_its_directories_synced_and_a_batch_gets_one_sync(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    FileHandler(path)(message(0))
    assert {each.stat().st_ino for each in (path, *path.parents[:3])} <= {each.st_ino for each in synced}
    synced.clear()
    FileHandler(path)([message(1), message(2)])
    assert [each.st_size for each in synced] == [path.stat().st_size]


def test_a_full_disk_is_transient_and_its_partial_line_does_not_corrupt_the_next(path, monkeypatch):
    write = os.write

    def fill(descriptor, data):
        if not bytes(data).startswith(b'{"version"'):
            return write(descriptor, data)
        write(descriptor, data[:20])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    harness = Harness(None, {"handler": {"file": str(path)}}, connect=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fill)
        harness.send({"id": 1})
    harness.drain()
    [failure] = harness.calls[-1].history
    assert failure.category is Category.TRANSIENT
    assert "No space left" in failure.message
    partial, whole = path.read_bytes().splitlines()
    assert (len(partial), json.loads(whole)["value"]) == (20, '{"id":1}')


def test_a_file_that_was_rotated_or_removed_is_created_again(path):
    append = FileHandler(path)
    append(message(0))
    rotated = path.rename(path.with_suffix(".1"))
    append(message(1))
    assert (offsets(rotated), offsets(path)) == ([0], [1])
    shutil.rmtree(path.parent)
    append(message(2))
    assert offsets(path) == [2]


def test_a_line_is_written_again_if_the_file_is_removed_during_the_call(path, monkeypatch):
    append = FileHandler(path)
    append(message(0))

    def remove_file(_):
        monkeypatch.undo()
        path.unlink()

    monkeypatch.setattr(os, "fsync", remove_file)
    append(message(1))
    assert offsets(path) == [1]


def test_threads_and_processes_append_whole_lines(path):
    messages = [message(offset, b"x" * 50_000) for offset in range(200)]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context) as processes, ThreadPoolExecutor(8) as threads:
        processes.submit(int).result()
        elsewhere = processes.map(FileHandler(path), messages[:100])
        list(threads.map(FileHandler(path), messages[100:]))
        list(elsewhere)
    assert sorted(offsets(path)) == list(range(200))


def test_only_the_owner_can_read_a_new_file_and_an_existing_one_keeps_its_mode(path):
    FileHandler(path)(message(0))
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    FileHandler(path)(message(1))
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_harness_writes_no_file_unless_it_is_told_to_connect(tmp_path):
    harness = Harness(None, {"handler": {"file": str(tmp_path / "out.jsonl")}})
    harness.send({"id": 1})
    assert (len(harness.calls), harness.failures) == (1, [])
    assert list(tmp_path.iterdir()) == []
