"""Implements the `file:` handler, which appends each message to a file as a line of JSON."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from redrive.core.model.errors import TransientError
from redrive.core.model.message import Message
from redrive.core.stored.lossless import to_lossless

_VERSION = 1


class FileHandler:
    """Appends a message or a batch to a file, and returns only after the data is synced to disk.

    A call raises TransientError if the file cannot be written.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def __call__(self, message: Message[Any] | list[Message[Any]]) -> None:
        lines = b"".join(map(_json_line, message if isinstance(message, list) else [message]))
        try:
            while not self._append(lines):
                pass
        except OSError as error:
            raise TransientError(f"Cannot write to {self._path}: {error.strerror or error}") from error

    def _append(self, lines: bytes) -> bool:
        """Append and sync the lines. Returns False if the file was rotated in the meantime.

        The caller must then write them again, because whoever took the old file may not have seen them.
        """
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Each call opens the file again. This follows a rotation, and makes flock exclude other threads too.
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            size = os.fstat(descriptor).st_size
            if size == 0:
                # The directories are synced before the first write. A writer that finds data in the file can
                # then rely on the file's name being on disk.
                _sync_directories(self._path.resolve())
            elif os.pread(descriptor, 1, size - 1) != b"\n":
                lines = b"\n" + lines  # A crash or a full disk left the last line incomplete.
            _write_all(descriptor, lines)
            # The lock is released before the sync, so that concurrent syncs can share one disk flush.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.fsync(descriptor)
            return self._is_current_file(descriptor)
        finally:
            os.close(descriptor)

    def _is_current_file(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(self._path.stat(), os.fstat(descriptor))
        except FileNotFoundError:
            return False


def _json_line(message: Message[Any]) -> bytes:
    fields = {
        "version": _VERSION,
        "topic": message.topic,
        "partition": message.partition,
        "offset": message.offset,
        "timestamp": message.timestamp.isoformat(timespec="milliseconds"),
        "idempotency_key": message.idempotency_key,
        "key": to_lossless(message.key),
        "headers": [[name, to_lossless(value)] for name, value in message.headers],
        "value": to_lossless(message.raw),
    }
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _sync_directories(path: Path) -> None:
    _sync(path.parent)
    # Another writer may have just created any of these directories. One that cannot be synced, such as a
    # read-only root, must have existed before, so the error is ignored.
    for directory in path.parent.parents:
        with suppress(OSError):
            _sync(directory)


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
