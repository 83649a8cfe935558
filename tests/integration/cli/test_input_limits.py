"""Tests that commands refuse input beyond their limits, and say why."""

import gzip
import json

import pytest
import requests

from redrive import ConfigError, DeadLetters
from redrive.config.values import Address
from redrive.console.server import serving
from tests.support.kafka import redrive
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until


def test_produce_and_import_refuse_a_line_of_two_gigabytes(kafka, tmp_path):
    prepare(kafka)
    (tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings()))
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"\n") + gzip.compress(b"a" * 10**6) * 2000)
    for command in (["produce", kafka.topic], ["dlq", "import", "--yes"]):
        done = redrive(*command, "bomb.gz", cwd=tmp_path)
        assert done.returncode == 2
        assert "bomb.gz: line 2: is longer than the limit of 100 MiB" in done.stderr


def test_an_ambiguous_unit_is_refused_and_a_huge_count_means_no_limit(kafka):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0, age=600)], kafka.dlq)
    with DeadLetters(kafka.config()) as letters:
        with pytest.raises(ConfigError, match=r"ambiguous. Write 3m for minutes, or 90d for months"):
            letters.purge(older_than="3M")
        with pytest.raises(ConfigError, match=r"ambiguous. Write 30/m for minutes"):
            letters.replay(rate="30/M")
        assert letters.stats(limit=10**30).selected == letters.replay(batch_size=10**30).done == 1


def test_the_console_refuses_forms_that_are_too_large_or_malformed(kafka):
    form = "application/x-www-form-urlencoded"
    with serving(kafka.config(), Address("127.0.0.1", 0)) as url:
        for path in ("/login", "/replay"):
            for body, kind, status, text in [
                (b"a=" + b"a" * (4 << 20), form, 413, "limit of 4 MiB"),
                (b"a=\xff", form, 400, "cannot be read"),
                (b"a=1", f"{form}; charset=none", 400, "cannot be read"),
                (b"a=1", "multipart/form-data", 400, "cannot be read"),
            ]:
                response = requests.post(url + path, body, headers={"Content-Type": kind})
                assert (response.status_code, text in response.text) == (status, True)
        # A busy console answers with its loading page first.
        wait_until(
            lambda: "limit of 4,096 characters" in requests.get(f"{url}/letters?error={'a' * 5000}").text
        )
