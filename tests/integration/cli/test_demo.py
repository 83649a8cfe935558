import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.kafka import redrive
from tests.support.programs import ROOT
from tests.support.shown_commands import page_text, run_in_shell, shown_command
from tests.support.waiting import wait_until


def test_the_piped_demo_prints_every_outcome_as_plain_text():
    done = redrive("demo")
    assert (done.returncode, done.stderr) == (0, "")
    for outcome in ["1 +handled", "11 .*transient", "4 .*poison", "1 .*business", "0 .*deserialization"]:
        assert re.search(f" {outcome}", done.stdout), done.stdout
    assert "placed (attempt 10), then paid (attempt 1), then shipped (attempt 1)" in done.stdout
    assert "3 replayed: 3 succeeded" in done.stdout
    assert "200 handled, 0 dead letters." in done.stdout
    assert not re.search(r"\x1b| $", done.stdout, re.MULTILINE)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments, "--no-deps")


def wheel(source):
    pip("wheel", source, "--wheel-dir", source / "dist")
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Add everything"]):
        run("git", *author, *step, cwd=source)
    return f"git+{source.as_uri()}"


# An install from Git builds a wheel too.
@pytest.mark.parametrize("package", [git_url, pytest.param(wheel, marks=pytest.mark.soak)])
def test_the_demo_runs_when_installed_outside_the_checkout(package, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "consumer", source / "consumer", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ["pyproject.toml", "README.md", ".gitignore"]:
        shutil.copy(ROOT / name, source)
    pip("install", "--target", site, package(source))
    shutil.rmtree(source)
    # Only the dependencies come from the test environment, so they need not be downloaded again.
    env = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in run(sys.executable, "-c", "import redrive; print(redrive.__file__)", env=env)
    assert (site / "redrive/py.typed").exists()
    assert "Nothing was lost" in run(site / "bin/redrive", "demo", env=env)


def test_the_demo_can_keep_running_with_the_console():
    command = [sys.executable, "-m", "redrive", "demo", "--console"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line.split()[-1] for line in demo.stdout if "http://" in line)
            wait_until(lambda: "negative amount" in page_text(url))
            assert "negative amount" in run_in_shell(shown_command(url, "letters") + " --json")
        finally:
            demo.terminate()
        assert demo.wait(60) == 0
