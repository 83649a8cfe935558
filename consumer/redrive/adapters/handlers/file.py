"""The `file:` handler: appends each message as a line of JSON, and returns once it is on disk."""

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
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def __call__(self, message: Message[Any] | list[Message[Any]]) -> None:
        lines = b"".join(map(_line, message if isinstance(message, list) else [message]))
        try:
            while not self._append(lines):
                pass
        except OSError as error:
            raise TransientError(f"Cannot write to {self._path}: {error.strerror or error}") from error

    def _append(self, lines: bytes) -> bool:
        """False if the file was rotated meanwhile: whoever took it may not have seen these lines."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # A descriptor for each call follows a rotation, and makes the lock hold between threads too.
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            size = os.fstat(descriptor).st_size
            if size == 0:
                # Before the first byte, so that a writer who finds any knows that the name is on disk.
                _sync_directories(self._path.resolve())
            elif os.pread(descriptor, 1, size - 1) != b"\n":
                lines = b"\n" + lines  # a crash or a full disk tore the last line
            _write(descriptor, lines)
            # Outside the lock, syncs that overlap share one trip to the disk.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.fsync(descriptor)
            return self._still_names(descriptor)
        finally:
            os.close(descriptor)

    def _still_names(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(self._path.stat(), os.fstat(descriptor))
        except FileNotFoundError:
            return False


def _line(message: Message[Any]) -> bytes:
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


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _sync_directories(path: Path) -> None:
    _sync(path.parent)
    # Another writer may just have made any of these. Those that refuse are older, such as a read-only root.
    for directory in path.parent.parents:
        with suppress(OSError):
            _sync(directory)


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
