"""Tests `redrive check --offline`."""

import json
import os

from tests.support.kafka import redrive


def test_check_prints_the_attempts_and_warnings_as_json(tmp_path):
    (tmp_path / "redrive.yaml").write_text("group: g\ntopics: t\nmax_retries: 4")
    lines = [json.loads(line) for line in redrive("check", "--offline", "--json").stdout.splitlines()]
    assert [line["elapsed"] for line in lines if "attempt" in line] == [0, 1, 2, 3, 33]
    assert sum("unreachable" in line.get("warning", "") for line in lines) == 2


def test_check_works_under_an_ascii_locale():
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = redrive("check", "--offline", "-g", "g", "-t", "t", env=env)
    assert (done.returncode, done.stderr) == (0, "")


def test_check_recommends_the_adaptive_breaker_and_warns_of_a_process_without_main(tmp_path):
    assert "adaptive: true" in redrive("check", "--offline", "-g", "g", "-t", "t").stdout
    (tmp_path / "redrive.yaml").write_text("group: g\ntopics: t\nbreaker: {adaptive: true}")
    done = redrive("check", "--offline", "--stage", "retry-fast")
    assert "Recommended" not in done.stdout
    assert "runs no main stage" in done.stderr


def test_check_says_when_another_ordering_would_suit_a_batch_handler_better(tmp_path):
    for ordering, is_advised in [("strict", True), ("key", False)]:
        settings = f"group: g\ntopics: t\nordering: {ordering}\nbatch: {{size: 100}}"
        (tmp_path / "redrive.yaml").write_text(settings)
        printed = redrive("check", "--offline").stdout
        assert ("full only with 100 keys" in printed) is is_advised
        assert ("wait while it is retried" in printed) is is_advised
