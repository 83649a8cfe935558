"""Puts dead letters back on the `Harness`'s topics, from its own DLQ or from an export file."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from redrive.config.model import Config
from redrive.core.model.dead_letter import FailedRecord
from redrive.core.model.errors import ConfigError
from redrive.core.stored.header_block import HeaderBlock
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.export_files import read_export_records
from redrive.ops.replay.replay_records import Destination, ReplayRecordBuilder
from redrive.testing.driver import Driver


def replay(config: Config, driver: Driver, letters: Iterable[FailedRecord]) -> None:
    """Write the dead letters to level 1, as a real replay does."""
    # The builder reads only the config from its context, so nothing connects to Kafka.
    builder = ReplayRecordBuilder(OpsContext(config), Destination(), driver.now)
    for record in map(builder.build, letters):
        written = driver.topics[record.topic].append(record.key, record.value, record.headers, driver.now)
        driver.waiting.replayed(written)


def load(config: Config, driver: Driver, path: Path) -> int:
    """Replay the dead letters of an export file, whichever group they belong to. Return their number."""
    context, letters = OpsContext(config), []
    names, handlers = context.names, sorted(set(context.handlers.values()))
    for location, record in read_export_records(path):
        block = HeaderBlock(record)
        envelope = block.envelope()
        handler = context.handlers.get(envelope.handler, handlers[0] if len(handlers) == 1 else "")
        if block.present and not handler:
            text = f'is a dead letter of the handler "{envelope.handler}", which the config does not have.'
            raise ConfigError(f"{location}: {text} Add the handler, or an alias.")
        envelope = replace(envelope, group=names.group, handler=handler)
        letters.append(FailedRecord(block.stripped(), envelope, context.codec(handler)))
    for letter in letters:
        if names.suffixes and letter.envelope.failures:
            replay(config, driver, [letter])
        else:
            # It is another system's dead letter, or there is no level. So it arrives as a new record.
            record, source = letter.record, names.source(letter.envelope.origin.topic, "")
            driver.topics[source].append(record.key, record.value, record.headers, driver.now)
    return len(letters)
