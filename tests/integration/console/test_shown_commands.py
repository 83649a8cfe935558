"""Copies the commands that pages show, and runs them in a shell in another directory."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

from redrive import DeadLetters
from redrive.console.commands import Commands
from tests.support.letters import letter, prepare
from tests.support.shown_commands import run_in_shell


def test_a_command_runs_as_shown_with_the_config_flags_and_variables_of_the_console(kafka, page, tmp_path):
    error = "--it's  $HOME"
    prepare(kafka)
    kafka.send_all([letter(kafka, 0), letter(kafka, 1, message=error)], kafka.dlq)
    (tmp_path / "my service.yaml").write_text(json.dumps({"group": "other", "topics": [kafka.topic]}))
    flags = ["-c", "my service.yaml", "-b", kafka.address, "-X", "sasl.password=hunter2"]
    command = [sys.executable, "-m", "redrive", "console", "--listen", "127.0.0.1:0", *flags]
    environment = os.environ | {"REDRIVE_GROUP": kafka.group, "PATH": os.defpath}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as served:
        try:
            page.goto(served.stdout.readline().strip())
            page.goto(f"{page.url}letters?{urlencode({'error': error})}")
            listing = page.locator(".command code", has_text="dlq list").inner_text()
            page.get_by_role("button", name="Discard all").first.click()
            discard = page.locator(".command code", has_text="dlq discard").inner_text()
        finally:
            served.terminate()
    assert "hunter2" not in listing + discard
    shell = {"PATH": os.defpath, "KAFKA_SASL_PASSWORD": "hunter2"}
    assert json.loads(run_in_shell(f"{listing} --json", **shell))["id"] == f"{kafka.dlq}:0:1"
    run_in_shell(f"{discard} --yes", **shell)
    with DeadLetters(kafka.config()) as letters:
        assert [each.id for each in letters.list(status="discarded")] == [f"{kafka.dlq}:0:1"]


def test_the_program_has_no_path_if_the_shell_finds_it_and_every_value_survives(kafka, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")
    monkeypatch.chdir(tmp_path)
    config = kafka.config(kafka={"bootstrap.servers": kafka.address, "ssl.ca.location": "ca.pem"})
    command = Commands(config, [("-g", "-group")])("dlq replay", {"error": "\u202e'\\"}, "-dlq:0:1", "--wait")
    assert command.isprintable()
    printed = run_in_shell(f'redrive() {{ printf "%s\\n" "$PWD" "$@"; }}; {command}').splitlines()
    words = ["dlq", "replay", "--error", "\u202e'\\", "--wait", "-g", "-group", "--", "-dlq:0:1"]
    assert printed == [str(tmp_path), *words]
