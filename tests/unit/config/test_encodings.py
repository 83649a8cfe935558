"""Checks that every kind of text file is read the same as editors save it, or refused with the cure."""

import codecs
import gzip
import io
import sys
from types import SimpleNamespace

import pytest

from redrive import ConfigError
from redrive.adapters.formats import Formats
from redrive.adapters.lines import read_lines

UTF_8 = ["utf-8", "utf-8-sig"]


@pytest.fixture(params=[("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")])
def encode(request):
    bom, name = request.param
    return lambda text: (bom + text).encode(name)


class Pipe(io.RawIOBase):
    """Returns one chunk per read, as a pipe does when its writer is slow."""

    def __init__(self, *chunks):
        self._chunks = list(chunks)

    def readable(self):
        return True

    def readinto(self, buffer):
        chunk = self._chunks.pop(0) if self._chunks else b""
        buffer[: len(chunk)] = chunk
        return len(chunk)


@pytest.fixture
def read_stdin(monkeypatch):
    def read(*chunks):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(Pipe(*chunks))))
        return list(read_lines(None))

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_config_is_read_in_every_encoding(load, encode, newline):
    config = load(encode("\ngroup: café\n\ntopics:\n  - t\n\n".replace("\n", newline)))
    assert (config.group, config.topics) == ("café", ["t"])


def test_an_empty_config_is_refused_in_every_encoding(load_error, encode):
    assert "holds no settings" in load_error(encode(""))


@pytest.mark.parametrize("newline", ["", "\r\n"])
@pytest.mark.parametrize("secret", ["", "a", "é", "ab", "abc", "pass wörd €"])
@pytest.mark.parametrize("encoding", UTF_8)
def test_a_secret_is_read_without_its_byte_order_mark_or_line_ending(
    load, tmp_path, encoding, secret, newline
):
    (tmp_path / "secret").write_bytes((secret + newline).encode(encoding))
    assert load("kafka:\n  sasl.password: ${file:secret}").kafka.shared["sasl.password"] == secret


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_a_secret_or_lines_in_another_encoding_are_refused_with_the_cure(load_error, tmp_path, encoding):
    (tmp_path / "text").write_bytes("café".encode(encoding))
    error = load_error("kafka:\n  sasl.password: ${file:text}")
    assert "cannot be read as text. Save it as UTF-8." in error
    with pytest.raises(ConfigError, match=r"text: line 1: is not UTF-8\. Save it as UTF-8\."):
        list(read_lines(tmp_path / "text"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_secret_in_a_wider_encoding_is_refused_even_without_a_byte_order_mark(
    load_error, tmp_path, encoding
):
    (tmp_path / "secret").write_bytes("password".encode(encoding))
    assert "Save it as UTF-8." in load_error("kafka:\n  sasl.password: ${file:secret}")


@pytest.mark.parametrize("encoding", UTF_8)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("text", "lines"),
    [("", []), ("1", [(1, "1")]), ("1\n", [(1, "1")]), ('\r\n"é"\r\n2', [(2, '"é"'), (3, "2")])],
)
def test_lines_are_read_from_a_file_or_a_pipe(tmp_path, read_stdin, encoding, pack, text, lines):
    data = pack(text.encode(encoding))
    (tmp_path / "lines").write_bytes(data)
    assert list(read_lines(tmp_path / "lines")) == lines
    assert read_stdin(data) == lines


@pytest.mark.parametrize("first_read", [2, 3, 4])
@pytest.mark.parametrize("encoding", UTF_8)
def test_a_pipe_may_deliver_only_a_few_bytes_at_first(read_stdin, encoding, first_read):
    data = "12\n3\n".encode(encoding)
    assert read_stdin(data[:first_read], data[first_read:]) == [(1, "12"), (2, "3")]


def test_an_avro_schema_is_read_in_every_encoding(load, tmp_path, encode):
    schema = '{"type": "record", "name": "R",\r\n"fields": [{"name": "a", "type": "string", "default": "é"}]}'
    (tmp_path / "r.avsc").write_bytes(encode(schema))
    config = load("format: avro\nschema: r.avsc")
    assert Formats(config).codec(config).encode({}, "t") == b"\x04" + "é".encode()


def test_a_schema_file_may_have_comments_as_in_java(load, tmp_path):
    (tmp_path / "r.avsc").write_text(
        '/* A "licence"\n*/ {"type": "record", "name": "R", // the "name\n'
        '"fields": [{"name": "a", "type": "string", "default": "\\"//x/*y*/"}]} // end',
        encoding="utf-8-sig",
    )
    config = load("format: avro\nschema: r.avsc")
    assert Formats(config).codec(config).encode({}, "t") == b'\x12"//x/*y*/'


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF16_LE, b'"caf\xe9"'])
def test_a_schema_file_that_is_empty_or_not_text_is_refused(load, tmp_path, data):
    (tmp_path / "r.avsc").write_bytes(data)
    config = load("format: avro\nschema: r.avsc")
    with pytest.raises(ConfigError, match=r"r\.avsc is not an Avro schema"):
        Formats(config).codec(config)
