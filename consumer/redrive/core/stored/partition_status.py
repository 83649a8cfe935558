"""Encodes what a replica tells operators about a partition. It travels in the commit's metadata."""

import base64
import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from redrive.core.model.errors import Category
from redrive.core.stored.checkpoint import METADATA_LIMIT, Checkpoint

STATUS_LIMIT = 200
# If a broker allows less metadata than this, the checkpoint gets all of it.
_MIN_METADATA = 1000
_MAX_UNPACKED = 1 << 20


class PartitionStatus(Struct, frozen=True, omit_defaults=True):
    """The state of a partition's owner. No decision about a record depends on it."""

    replica: str = ""
    """A random name for the process."""
    directive: int = msgspec.field(default=0, name="order")
    """The highest sequence number among the operators' directives that the process obeys."""
    rate: float = 0
    """How many of the partition's records it has lately finished in a second."""
    held: bool = False
    """Whether a hold keeps the partition's records from running."""
    in_place: int = 0
    """How many of the partition's messages wait in place for a retry."""
    holds: dict[str, str] = {}
    """The cause of each handler's hold on the partition's stage."""


class RetryInPlace(Struct, frozen=True, array_like=True, order=True):
    """A message of a source topic that waits in place for a retry. Times are in epoch seconds."""

    offset: int
    handler: str
    attempts: int
    failed_at: int
    due: int
    category: Category
    error_type: str


class _Stored(Struct):
    """The fields that a report adds to a checkpoint's JSON."""

    report: PartitionStatus = msgspec.field(default_factory=PartitionStatus)
    retrying: str = ""


def encode_metadata(
    checkpoint: Checkpoint,
    report: PartitionStatus | None,
    retries: Sequence[RetryInPlace],
    limit: int = METADATA_LIMIT,
) -> str:
    """Encode a commit's metadata in at most `limit` characters. The retries get the room that is left."""
    if report is None or limit < _MIN_METADATA:
        return checkpoint.encode(limit)
    while len(text := msgspec.json.encode(report).decode()) > STATUS_LIMIT:
        report = replace(report, holds=dict(list(report.holds.items())[:-1]))
    field = f',"report":{text}'
    if not (metadata := checkpoint.encode(limit - len(field))):
        return metadata
    metadata = metadata.removesuffix("}") + field
    while retries:
        packed = base64.b85encode(zlib.compress(msgspec.json.encode(retries))).decode()
        if len(with_retries := f'{metadata},"retrying":"{packed}"}}') <= limit:
            return with_retries
        retries = retries[: len(retries) * 3 // 4]
    return metadata + "}"


def decode_status(metadata: str | None) -> tuple[PartitionStatus, list[RetryInPlace]]:
    """Return the report and the listed retries. Both are empty if they are missing or damaged."""
    try:
        stored = msgspec.json.decode((metadata or "").rstrip("\0"), type=_Stored)
        rows = zlib.decompressobj().decompress(base64.b85decode(stored.retrying), _MAX_UNPACKED)
        return stored.report, msgspec.json.decode(rows or b"[]", type=list[RetryInPlace])
    except (ValueError, msgspec.DecodeError, RecursionError, zlib.error):
        return PartitionStatus(), []
