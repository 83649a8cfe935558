"""Runs the commands that the console's pages show, as a person who copies them would."""

import html
import os
import re
import subprocess

import requests

from tests.support.waiting import wait_until


def page_text(link, page=""):
    """Signs in with the link that a console printed, and returns one of its pages."""
    with requests.Session() as session:
        return session.get(link, params={"next": page}).text


def shown_command(link, page):
    """Returns the first command on a page of the console that printed `link`."""
    pattern = re.compile(r'class="command".*?<code>(.*?)</code>', re.DOTALL)
    return html.unescape(wait_until(lambda: pattern.search(page_text(link, page)))[1])


def run_in_shell(command, **variables):
    """Runs a command in the root directory, and returns its output."""
    environment = os.environ | variables
    done = subprocess.run(
        ["bash", "-c", command], cwd="/", env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout
