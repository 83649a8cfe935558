"""Starts the Chromium browser that the console's tests drive."""

from contextlib import contextmanager, suppress
from functools import cache

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

expect.set_options(timeout=60_000)


@contextmanager
def browser():
    with sync_playwright() as playwright:
        # Playwright's own flags already turn off the browser's background traffic.
        chromium = playwright.chromium.launch(executable_path=_executable(), args=["--disable-quic"])
        yield chromium
        chromium.close()


@cache
def _executable():
    # Debian's headless shell takes half the CPU time of the whole browser, but not every system has it.
    with suppress(RuntimeError):
        return program("chromium-headless-shell")
    return program("chromium")
