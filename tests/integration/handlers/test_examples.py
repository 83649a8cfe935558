"""Runs the services in examples/."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from tests.support.programs import ROOT
from tests.support.waiting import wait_until

INVOICE = {"id": "acme-1", "vendor": "acme", "amount": 249.5}


@contextmanager
def running(example, kafka, directory, **variables):
    """Runs a copy of the example with its own config, on this test's topic and group."""
    shutil.copytree(
        ROOT / "examples" / example,
        directory,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("ledger.db*", "spool"),
    )
    command = [sys.executable, "-m", "redrive", "run", "-c", "redrive.yaml", "-b", kafka.address]
    variables |= {"REDRIVE_GROUP": kafka.group, "REDRIVE_TOPICS": kafka.topic}
    with subprocess.Popen(command, cwd=directory, env=os.environ | variables) as process:
        try:
            yield
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_the_procurement_example_passes_its_own_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=ROOT / "examples/procurement", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_procurement_example_posts_each_good_invoice_once(kafka, tmp_path):
    kafka.create()
    kafka.send(INVOICE, INVOICE, None, INVOICE | {"id": "acme-2", "amount": -1})
    with running("procurement", kafka, tmp_path):
        kafka.wait_for_commit()
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT * FROM invoices").fetchall() == [("acme-1", "acme", 249.5)]
    assert [letter["category"] for letter in kafka.read(kafka.dlq)] == ["business"]


def test_the_http_example_posts_with_its_token_and_writes_failed_events_to_a_file(kafka, serve, tmp_path):
    endpoint = serve(lambda request: 503 if b"acme-2" in request.body else 204)
    spool = tmp_path / "spool/search.jsonl"
    kafka.create()
    kafka.send(INVOICE, INVOICE | {"id": "acme-2"})
    with running("http-service", kafka, tmp_path, SEARCH_URL=endpoint.url, SEARCH_TOKEN="token"):
        wait_until(lambda: spool.exists() and spool.read_bytes().endswith(b"\n"))
    assert endpoint.ids == ["acme-1"] + ["acme-2"] * 4
    assert {request.headers["Authorization"] for request in endpoint.requests} == {"Bearer token"}
    assert json.loads(spool.read_text())["offset"] == 1
