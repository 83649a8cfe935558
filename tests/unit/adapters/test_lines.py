import gzip

import pytest

from redrive.adapters.lines import read_lines


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_lines_read_the_same_however_they_were_saved(tmp_path, encoding, pack):
    (tmp_path / "events").write_bytes(pack('"é\u2028"\r\n \r\n2\n3'.encode(encoding)))
    assert list(read_lines(tmp_path / "events")) == [(1, '"é\u2028"'), (3, "2"), (4, "3")]
