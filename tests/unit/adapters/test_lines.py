import gzip

import pytest

from redrive.adapters.lines import read_lines


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_lines_are_the_same_in_every_encoding_and_with_gzip(tmp_path, encoding, compress):
    (tmp_path / "events").write_bytes(compress('"é\u2028"\r\n \r\n2\n3'.encode(encoding)))
    assert list(read_lines(tmp_path / "events")) == [(1, '"é\u2028"'), (3, "2"), (4, "3")]
