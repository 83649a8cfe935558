"""Runs Django in processes of its own, because its set-up cannot be undone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from redrive import ConfigError
from redrive.testing import Harness
from tests.support.kafka import redrive

PROJECT = Path(__file__).parent / "django_project"


@pytest.fixture
def check(tmp_path):
    def run(settings_module, **settings):
        base = {"group": "g", "topics": "t", "kafka": {"bootstrap.servers": "127.0.0.1:1"}}
        config = tmp_path / "redrive.yaml"
        config.write_text(json.dumps(base | {"integrations": ["django"]} | settings))
        environment = os.environ | {"DJANGO_SETTINGS_MODULE": settings_module}
        return redrive("check", "--offline", "-c", config, cwd=PROJECT, env=environment)

    return run


def test_connections_are_treated_as_in_a_request(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "django", "test", "--settings", "shop.settings", "shop.cases"],
        cwd=PROJECT,
        env=os.environ | {"SHOP_DATABASE": str(tmp_path / "shop.sqlite")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Ran 14 tests" in done.stderr


@pytest.mark.parametrize(
    "settings",
    [{"handler": "shop.models:save"}, {"handler": "builtins:print", "lifespan": "shop.models:lifespan"}],
)
def test_django_is_set_up_before_any_module_is_imported(check, settings):
    done = check("shop.settings", **settings)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("", "integrations: Django has no settings. Set the variable DJANGO_SETTINGS_MODULE"),
        ("shop.absent", "integrations: Django cannot be set up (ModuleNotFoundError"),
    ],
)
def test_missing_settings_are_refused_with_the_cure(check, module, text):
    done = check(module, handler="shop.models:save")
    assert (done.returncode, text in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(("name", "package"), [("django", "django"), ("sentry", "sentry_sdk")])
def test_a_missing_package_is_refused_with_the_cure(monkeypatch, name, package):
    monkeypatch.delitem(sys.modules, f"redrive.integrations.{name}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=f'integrations: {name} cannot be loaded .* pip install "{name}'):
        Harness(print, {"integrations": name})
