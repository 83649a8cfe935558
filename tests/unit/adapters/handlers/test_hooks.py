import asyncio
import functools
import sys
import time

import pytest

from redrive import BusinessError, Config, ConfigError, RedriveError
from redrive.adapters.handlers.loading import load
from redrive.adapters.kafka.tokens import TokenSource
from redrive.testing import Harness
from tests.support.handlers import always, harness_after_sending
from tests.unit.adapters.handlers.hostile import RAISED, raising

CONFIG = Config(group="g", topics=["t"])
GARBAGE = [
    lambda: asyncio.sleep(0),
    lambda: "",
    list,
    object,
    type("Odd", (), {"__bool__": raising(SystemExit)}),
]


async def async_hook(*_): ...


async def async_generator_hook(*_):
    yield


def generator_hook(*_):
    yield


def rejected(**config):
    harness = harness_after_sending([1], always(BusinessError()), config)
    harness.drain()
    return harness.dead_letters


@pytest.mark.parametrize(
    "hook", [async_hook, functools.partial(async_hook), async_generator_hook, generator_hook]
)
@pytest.mark.parametrize(("section", "name"), [("errors", "classify"), ("dlq", "save_if")])
def test_a_hook_that_would_never_run_is_refused_at_start(section, name, hook):
    with pytest.raises(ConfigError, match=rf"{section}.{name}: .*(plain def|with return)"):
        Harness(print, {section: {name: hook}})


@pytest.mark.parametrize("key", ["transform", "filter", "kafka.oauth_cb", "lifespan"])
def test_other_functions_that_nothing_would_await_are_refused(key):
    with pytest.raises(ConfigError, match=rf"{key}: .*(plain def|Add a yield)"):
        load(CONFIG, key, async_hook)


@pytest.mark.parametrize("answer", GARBAGE)
def test_an_unclear_answer_from_classify_is_ignored_and_named(answer):
    [letter] = rejected(errors={"classify": lambda *_: answer()})
    assert (letter.category, letter.attempts) == ("business", 1)
    assert "errors.classify was ignored" in letter.stacktrace


@pytest.mark.parametrize("raised", RAISED)
def test_whatever_classify_raises_the_message_is_retried(raised):
    [letter] = rejected(errors={"classify": raising(raised)})
    assert (letter.category, letter.error_type) == ("transient", "BusinessError")
    assert raised.__name__ in letter.stacktrace


@pytest.mark.parametrize("answer", [*GARBAGE, *map(raising, RAISED)])
def test_a_record_is_saved_when_save_if_gives_no_clear_answer(answer):
    assert len(rejected(dlq={"save_if": lambda _: answer()})) == 1


@pytest.mark.parametrize(
    "answer",
    [*GARBAGE, *map(raising, RAISED), lambda: ("t", float("inf")), lambda: ("t", time.time() + 60, 7)],
)
def test_a_broken_token_function_gives_an_error_that_names_it(answer):
    with pytest.raises(RedriveError, match=r"kafka.oauth_cb (raised|returned)"):
        TokenSource(lambda _: answer()).fetch(None)


@pytest.mark.parametrize(
    "code",
    [
        "raise SystemExit(0)",
        "raise GeneratorExit",
        "raise type('Odd', (Exception,), {'__str__': None})()",
        "def handle(:",
    ],
)
def test_whatever_a_module_raises_at_import_the_error_names_the_line(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "leaves.py").write_text(f"\n{code}")
    with pytest.raises(ConfigError, match=r"cannot be loaded .*Fix .*leaves.py, line 2"):
        Harness("leaves:handle")
