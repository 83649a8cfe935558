import gzip

import pytest

from redrive import ConfigError
from redrive.adapters.lines import read_lines


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_lines_are_the_same_with_a_byte_order_mark_and_with_gzip(tmp_path, encoding, compress):
    (tmp_path / "events").write_bytes(compress('"é\u2028"\r\n \r\n2\n3'.encode(encoding)))
    assert list(read_lines(tmp_path / "events")) == [(1, '"é\u2028"'), (3, "2"), (4, "3")]


def test_a_long_line_within_the_limit_is_read_whole(tmp_path):
    line = "é" * (2**20 - 1)
    (tmp_path / "events").write_bytes(f"{line}\r\n{line * 3}\r\n1".encode())
    assert list(read_lines(tmp_path / "events")) == [(1, line), (2, line * 3), (3, "1")]


def test_a_gigabyte_of_blank_lines_is_refused(tmp_path):
    (tmp_path / "events").write_bytes(gzip.compress(b"  \n" * 10**6) * 333)
    with pytest.raises(ConfigError, match="more than 1 MiB of blank lines"):
        list(read_lines(tmp_path / "events"))
