"""Follows docs/tutorial.md as a reader would, and compares the output with what the page shows.

The language of a code block says what to do with it:

- `python`, `yaml`: save it as the file that its first line names.
- `diff`: change that line of the handler.
- `console`: run each `$` command, and compare its output up to a final `...`. `redrive dev` keeps running.
- `text`: wait until `redrive dev` has printed these lines, in this order. Others may come between them.
  A first line `^C` interrupts it.
- `sh`: skip it, because it installs packages or needs a real cluster.
"""

import difflib
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.programs import ROOT

PAGE = ROOT / "docs/tutorial.md"
BLOCK = re.compile(r"^(<!-- The counts vary. -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ADDRESS = r"127\.0\.0\.1:\d+"
MASKS = {
    ADDRESS: "ADDRESS",
    r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(\.\d+)?(Z|\+00:00)?": "TIME",
    r"(?<=\+)[\d.]+m?s\b|(?<=passed in )[\d.]+s": "DURATION",
    r"(?<=origin=)\S+": "ORIGIN",
    r"(?<=token=)\w+": "TOKEN",
    r'File ".*/': 'File "',
    r"^ *[~^]+$": "",  # Each version of Python underlines a stack trace differently.
    r"\s+": " ",
}
# What these commands print catches up with the service a moment later, so they may be repeated.
REPEATABLE = ("redrive status", "redrive dlq list")


def masked(lines, counts_vary):
    """Returns the lines that are not blank, without the parts that differ from run to run."""
    for pattern, mask in MASKS.items():
        lines = [re.sub(pattern, mask, line) for line in lines]
    if counts_vary:
        lines = [re.sub(r" ?(in )?\d[\d.,ms]*( ago)?| -(?!\S)", "", line) for line in lines]
    return [line.strip() for line in lines if line.strip() not in ("", "...")]


class Reader:
    """Takes the tutorial's steps in a folder, and notes where the output differs from the page."""

    def __init__(self, folder, cleanup):
        self.differences = []
        self._folder, self._cleanup = folder, cleanup
        self._dev, self._log, self._lines_read = None, folder / ".dev.log", 0
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "REDRIVE_LOG_FORMAT": "text",  # This is the default on the reader's terminal.
        }

    def follow(self, language, text, place, counts_vary):
        if language in ("python", "yaml"):
            (self._folder / re.match(r"# (\S+)", text)[1]).write_text(text)
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            handler = self._folder / "billing.py"
            assert old in handler.read_text(), f"{place} changes a line that billing.py does not have."
            handler.write_text(handler.read_text().replace(old, new))
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *shown = step.splitlines()
                self._type(command, shown, place, counts_vary)
        elif language == "text":
            if text.startswith("^C"):
                self._dev.send_signal(signal.SIGINT)
                assert self._dev.wait(60) == 0, self._log.read_text()
            self._watch(text.removeprefix("^C").splitlines(), place, counts_vary)
        else:
            assert language == "sh", f"{place} has a block of an unknown kind."

    def _type(self, command, shown, place, counts_vary):
        options = {"cwd": self._folder, "env": self._env, "stderr": subprocess.STDOUT, "text": True}
        if command.startswith("redrive dev"):
            log = self._cleanup.enter_context(self._log.open("w"))
            self._dev = self._cleanup.enter_context(subprocess.Popen(command.split(), stdout=log, **options))
            self._cleanup.callback(self._dev.terminate)
            self._watch(shown, place, counts_vary)
        elif found := re.fullmatch(rf"export (\w+)={ADDRESS}", command):
            self._env[found[1]] = re.search(ADDRESS, self._log.read_text())[0]
        else:
            for _ in self._tries():
                done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, timeout=60, **options)
                assert done.returncode == 0, f"{place}: `{command}` failed:\n{done.stdout}"
                expected, printed = masked(shown, counts_vary), masked(done.stdout.splitlines(), counts_vary)
                if shown[-1:] == ["..."]:
                    del printed[len(expected) :]
                if expected == printed:
                    return
                if not command.startswith(REPEATABLE):
                    break
            diff = difflib.unified_diff(expected, printed, "the page", "the program", lineterm="", n=1)
            self.differences.append("\n".join([f"{place}: `{command}`", *diff, "It printed:", done.stdout]))

    def _watch(self, shown, place, counts_vary):
        for _ in self._tries():
            printed = self._log.read_text().splitlines()[self._lines_read :]
            missing, read = masked(shown, counts_vary), 0
            while missing and read < len(printed):
                if masked([printed[read]], counts_vary) == missing[:1]:
                    del missing[0]
                read += 1
            if not missing:
                self._lines_read += read
                return
        self._lines_read += len(printed)
        nearest = difflib.get_close_matches(missing[0], masked(printed, counts_vary), n=1, cutoff=0)
        lines = [f"{place}: `redrive dev`", f"-{missing[0]}", *(f"+{line}" for line in nearest)]
        self.differences.append("\n".join([*lines, "It printed:", *printed[:40], ""]))

    def _tries(self):
        # After a difference the test has failed, and goes on only to report the other differences.
        deadline = time.monotonic() + (8 if self.differences else 45)
        while time.monotonic() < deadline:
            yield
            time.sleep(0.05)


def test_every_step_of_the_tutorial_prints_what_the_page_shows(tmp_path):
    page = PAGE.read_text()
    blocks = list(BLOCK.finditer(page))
    assert len(blocks) == page.count("```") / 2 > 0
    with ExitStack() as cleanup:
        reader = Reader(tmp_path, cleanup)
        for block in blocks:
            line = page.count("\n", 0, block.start(2)) + 1
            reader.follow(block[2], block[3], f"docs/tutorial.md:{line}", counts_vary=bool(block[1]))
    assert not reader.differences, "\n".join(["The output differs from the page.", *reader.differences])
