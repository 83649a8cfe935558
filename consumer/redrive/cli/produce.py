"""Implements `redrive produce`, which writes the lines of a file or of standard input to a topic."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from redrive.cli.command import argument, option
from redrive.cli.options import Common, parse_pairs
from redrive.cli.output import print_stderr
from redrive.core.model.errors import ConfigError, RedriveError, TransientError
from redrive.core.util.exact_json import float_or_number
from redrive.core.util.text import format_count

if TYPE_CHECKING:
    from redrive.config.model import Config

_Encode = Callable[[Any], bytes]


def produce(
    common: Common,
    topic: str = argument("TOPIC", "The topic to write to. It must exist."),
    source: Path | None = argument(
        "[FILE]", "A file with one payload on each line. [default: standard input]", default=None
    ),
    key: str | None = option("TEXT", "The key of every record."),
    key_field: str | None = option("PATH", "Take each key from the payload, like vendor.id."),
    header: list[str] | None = option(
        "NAME=VALUE", "A header for every record. May be repeated.", "-H", "--header"
    ),
) -> None:
    """Write JSON lines to a topic, one record for each line.

    If the config's format is avro, each line is encoded as Avro.

    \b
    Examples:
      echo '{"id": 1}' | redrive produce orders -b localhost:9092
      redrive produce orders orders.jsonl --key-field customer.id
    """
    from redrive.adapters.kafka.admin.cluster import Cluster
    from redrive.adapters.kafka.clients import Clients
    from redrive.adapters.kafka.produce.sender import Sender

    if key is not None and key_field:
        raise ConfigError("--key and --key-field: both give the key. Keep one of the two.")
    config = common.config(group="produce", topics=[topic])
    headers = [
        (name, value.encode(errors="surrogateescape")) for name, value in parse_pairs("--header", header)
    ]
    path = None if source == Path("-") else source
    encode, encode_key = _encoders(config, topic)
    cluster = Cluster(Clients(config))
    if not cluster.topics([topic]):
        raise RedriveError(f"The topic {topic} does not exist at {cluster.clients.address}. Check the name.")
    # Encode only after the topic is known to exist, because encoding may register a schema for it.
    fixed_key = None if key is None else _encoded(encode_key, _key_of_flag(config, key), "--key")
    if path and (path.is_file() or not path.exists()):
        # A regular file can be read twice, so check every line before anything is written.
        sum(1 for _ in _payloads(config, path, key_field, encode, encode_key))
    sender = Sender(cluster.clients)
    try:
        for payload_key, value in _payloads(config, path, key_field, encode, encode_key):
            sender.send(topic, payload_key if key is None else fixed_key, value, headers)
    finally:
        try:
            sender.flush()
        finally:
            print_stderr(f"Wrote {format_count(sender.acknowledged, 'record')} to {topic}.")


def _encoders(config: "Config", topic: str) -> tuple[_Encode | None, _Encode]:
    """Return the functions that encode a payload and a key. The first is `None` if lines stay unchanged."""
    from redrive.adapters.formats import Formats
    from redrive.config.model import setting_error
    from redrive.core.model.selector import as_text

    if config.format == "protobuf":
        raise setting_error(
            config, "format", "`produce` cannot write protobuf. Use a producer that has the class."
        )
    codec = Formats(config).codec(config)

    def encode_key(key: Any) -> bytes:
        is_text = config.key_format in ("bytes", "text")
        return codec.encode_key(as_text(key) if is_text else key, topic) or b""

    return (lambda value: codec.write(value, topic)) if config.format == "avro" else None, encode_key


def _key_of_flag(config: "Config", text: str) -> Any:
    if config.key_format in ("bytes", "text"):
        return text
    try:
        return _parse(text)
    except (ValueError, RecursionError):
        cure = "Write it as JSON, with quotes around a text."
        raise ConfigError(f"--key: is not JSON, and key_format is {config.key_format}. {cure}") from None


def _parse(text: str) -> Any:
    return json.loads(text, parse_float=float_or_number, parse_constant=_refuse_constant)


def _payloads(
    config: "Config", path: Path | None, key_field: str | None, encode: _Encode | None, encode_key: _Encode
) -> Iterator[tuple[bytes | None, bytes]]:
    """Yield the key and the payload of each line. Raises `ConfigError` for an invalid line."""
    from redrive.adapters.lines import name_of, read_lines
    from redrive.core.model.selector import follow

    for number, line in read_lines(path):
        location = f"{name_of(path)}: line {number}"
        try:
            is_json = key_field or encode or config.format == "json"
            value = _parse(line) if is_json else None
        except (ValueError, ArithmeticError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too large")
            raise ConfigError(f"{location}: is not JSON ({cause}). Write one JSON value a line.") from None
        key = follow(value, key_field) if key_field else None
        if key_field and key is None:
            raise ConfigError(
                f"{location}: has no {key_field} to take the key from. Add it, or drop --key-field."
            )
        raw_key = _encoded(encode_key, key, f"{location}: {key_field}") if key_field else None
        yield raw_key, _encoded(encode, value, location) if encode else line.encode()


def _encoded(encode: Callable[[Any], bytes], value: Any, location: str) -> bytes:
    try:
        return encode(value)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{location}: does not fit the schema ({error}). Correct the line.") from None
    except TransientError as error:
        raise RedriveError(str(error)) from None


def _refuse_constant(name: str) -> None:
    # Python's parser accepts NaN and Infinity, but they are not JSON, and other consumers would fail on them.
    raise json.JSONDecodeError(f"{name} is not a JSON number", name, 0)
