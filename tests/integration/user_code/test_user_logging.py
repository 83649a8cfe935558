"""Each test runs in a process of its own, because logging is configured for a whole process."""

import json
import logging
import subprocess
import sys
import textwrap

import pytest

from redrive.adapters.log import log

START = """
import io, json, logging, logging.config
from redrive.adapters.log import log
from redrive.cli.options import LogOptions
from redrive.testing import Harness
LogOptions().start()
app = logging.getLogger("app")
"""
OURS = "log(logging.INFO, 'Started', group='billing')"
INI = """
[loggers]
keys=root
[handlers]
keys=h
[formatters]
keys=
[logger_root]
level=ERROR
handlers=h
[handler_h]
class=StreamHandler
"""


def stderr_of(*code):
    script = "\n".join([START, *map(textwrap.dedent, code)])
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr.splitlines()


@pytest.mark.parametrize(
    "setup",
    [
        "logging.config.dictConfig({'version': 1})",
        "logging.config.dictConfig({'version': 1, 'root': {'handlers': [], 'level': 'ERROR'}})",
        f"logging.config.fileConfig(io.StringIO({INI!r}))",
        "logging.basicConfig(force=True, level='ERROR', format='{message}', style='{')",
        "logging.root.handlers[0].format = lambda record: json.dumps(record.getMessage())",
        "logging.root.handlers[0].addFilter(lambda record: 1 / 0)",
    ],
)
def test_redrives_lines_keep_their_details_however_logging_is_reconfigured(setup):
    [line] = stderr_of(setup, OURS)
    assert "Started" in line
    assert "billing" in line


def test_an_embedding_programs_formatter_shows_the_details(caplog):
    log(logging.ERROR, "100% failed", origin="t:0:1", cause="redis://me:hush@host\n")
    assert [record.event for record in caplog.records] == ["100% failed"]
    assert "100% failed  origin=t:0:1  cause=redis://me:***@host\\n" in caplog.text


def test_the_users_basic_config_applies_to_the_users_lines():
    own, ours = stderr_of("logging.basicConfig(level='DEBUG', format='> %(message)s'); app.debug('x')", OURS)
    assert own == "> x"
    assert json.loads(ours)["group"] == "billing"


def test_a_basic_config_that_only_sets_the_level_keeps_the_json_lines():
    [line] = stderr_of("logging.basicConfig(level='DEBUG'); app.debug('x')")
    assert json.loads(line)["message"] == "x"


def test_awkward_extras_still_give_one_valid_line():
    code = """
        class Odd:
            def __str__(self):
                raise SystemExit
        cycle = []
        cycle.append(cycle)
        extra = {"level": 7, "origin": "shop", "fields": "a", "nan": float("nan"), "cycle": cycle}
        extra |= {"keys": {(1, 2): 3}, "db": {"url": "pg://me:hush@db"}, "n": 0, "odd": Odd()}
        Harness(lambda message: app.warning("x", extra=extra)).send(1)
        app.warning("after")
    """
    line, after = (json.loads(each, parse_constant=pytest.fail) for each in stderr_of(code))
    expected = {
        "level": "warning",
        "extra_level": 7,
        "origin": "events:0:0",
        "extra_origin": "shop",
        "attempt": 1,
    }
    expected |= {"fields": "a", "nan": "nan", "cycle": "[[...]]", "db": {"url": "pg://me:***@db"}, "n": 0}
    assert {name: line[name] for name in expected} == expected
    assert "origin" not in after


def test_a_batchs_line_names_its_first_message_and_its_size():
    code = """
        harness = Harness(None, {"handler": {"call": lambda batch: app.warning("x"), "batch": {"size": 2}}})
        harness.send(1)
        harness.send(2)
    """
    [line] = map(json.loads, stderr_of(code))
    assert (line["origin"], line["batch_size"]) == ("events:0:0", 2)
