import textwrap

import pytest

PRELUDE = """
import asyncio, atexit, ctypes, logging, multiprocessing, os, signal, subprocess, sys, threading, time
from pathlib import Path

HERE = Path(__file__).parent

def mark(name):
    (HERE / name).touch()

def handle(message):
    mark("called")
"""


@pytest.fixture
def run_app(kafka, replicas, tmp_path, monkeypatch):
    """A function that starts `redrive run` on a module with the given source.

    The module has a default `handle`, and `mark(name)`, which creates a file in `tmp_path`.
    """
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    kafka.create()

    def run(source, **settings):
        (tmp_path / "app.py").write_text(PRELUDE + textwrap.dedent(source))
        lifespan = {"lifespan": "app:lifespan"} if "def lifespan" in source else {}
        return replicas.start(kafka.settings(handler="app:handle", **lifespan, **settings))

    return run
