import pytest

from redrive import BusinessError, Config, ConfigError
from redrive.testing import Harness
from tests.support.engine_driver import DOWN, START, EngineDriver, retry_headers
from tests.support.handlers import Recorder, always


def run(handlers, *values, **settings):
    harness = Harness(None, {"handlers": handlers, **settings})
    for value in values:
        harness.send(value)
    harness.drain()
    return harness


@pytest.mark.parametrize("store", [{}, {"idempotency": {}}], ids=["alone", "with a store"])
def test_only_the_handler_that_failed_is_called_again(store):
    handlers = {"a": Recorder(), "b": always(ConnectionError()), "c": Recorder()}
    harness = run(handlers, 1, **store)
    assert [len(handler.calls) for handler in handlers.values()] == [1, 11, 1]
    assert [letter.handler for letter in harness.dead_letters] == ["b"]


def test_a_record_is_finished_only_when_all_its_handlers_are():
    driver = EngineDriver(handlers={"a": print, "b": print})
    driver.feed("k")
    driver.end(0)
    assert driver.checkpoint().offset == 0
    driver.end(0)
    assert driver.checkpoint().offset == 1


def test_when_chooses_handlers_and_an_unreadable_payload_is_nobodys_to_skip():
    big, urgent = Recorder(), Recorder()
    handlers = {
        "big": {"call": big, "when": {"value.size": ["large", "x*"], "topic": "events"}},
        "urgent": {"call": urgent, "when": [{"value.flags.0": True}, {"value.n": 0}]},
    }
    harness = run(handlers, {"size": "xl", "n": 0}, {"flags": [True]}, {"size": "small"}, None, b"{oops")
    assert (len(big.calls), len(urgent.calls)) == (1, 2)
    assert sorted(letter.handler for letter in harness.dead_letters) == ["big", "urgent"]


def test_a_handler_overrides_single_settings_and_inherits_the_rest():
    plain, own = always(KeyError()), always(KeyError())
    handlers = {
        "plain": plain,
        "own": {"call": own, "max_retries": 5, "format": "text", "errors": {"details": False}},
    }
    harness = run(handlers, 1, errors={"transient": ["KeyError"]}, max_retries=7)
    assert (plain.values, own.values) == ([1] * 8, ["1"] * 6)
    assert {letter.handler: bool(letter.stacktrace) for letter in harness.dead_letters} == {
        "plain": True,
        "own": False,
    }


def test_an_alias_takes_the_retries_of_a_former_name():
    driver = EngineDriver(handlers={"ledger": {"call": print, "aliases": "default"}})
    driver.feed("k", level=1, headers=retry_headers(START, handler="default"))
    assert driver.running[0].deliveries[0].envelope.handler == "ledger"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"handlers": {"a": {}}}, "handlers.a: needs exactly one of call, url and file"),
        ({"handlers": {"a": print}, "handler": print}, "handler: cannot be used together with handlers"),
        ({"handlers": {"a": print, "b": {"call": print, "aliases": ["a"]}}}, "name or alias of two"),
        (
            {"handlers": {"a": {"call": print, "when": {"body.x": 1}}}},
            'handlers.a.when: "body.x" is not a selector',
        ),
        (
            {"handler": {"call": print, "retry_levels": [{"topic_suffix": "x"}]}},
            "share the service's retry topics",
        ),
        ({"handler": {"url": "ftp://x"}}, "handler.url: is not an HTTP URL"),
        ({"handler": {"url": "http://x", "headers": {"A": "b\r\nC: d"}}}, "is not an HTTP header"),
        ({"handler": {"url": "http://x"}, "batch": {}}, "cannot be used with a url"),
        ({"handler": print, "dlq": {"never_save": [{}]}}, "dlq.never_save: is not a match"),
        (
            {"handler": print, "format": "text", "idempotency": {"key": "value.id"}},
            "has no fields for value.id",
        ),
    ],
)
def test_a_mistake_in_the_handlers_is_named(settings, words):
    with pytest.raises(ConfigError, match=words):
        Config(group="g", topics="t", **settings)


class TestFallbacks:
    def test_the_chain_is_tried_in_turn_once_retries_are_exhausted(self):
        first, second = always(OSError("full")), Recorder()
        harness = run(
            {"a": {"call": always(ConnectionError()), "fallback": {"call": first, "fallback": second}}}, 1
        )
        assert (first.values, second.values, harness.dead_letters) == ([1], [1], [])
        assert len(second.calls[0].history) == 11

    def test_the_dead_letter_tells_of_both_errors(self):
        harness = run(
            {"a": {"call": always(ConnectionError("down")), "fallback": always(OSError("full"))}}, 1
        )
        (letter,) = harness.dead_letters
        assert (letter.error_type, letter.attempts, letter.reason) == ("ConnectionError", 11, "exhausted")
        assert letter.error_message == "down\nThen the fallback failed: OSError: full"
        assert "ConnectionError: down" in letter.stacktrace
        assert "OSError: full" in letter.stacktrace

    def test_what_is_not_retryable_gets_no_fallback(self):
        fallback = Recorder()
        harness = run({"a": {"call": always(BusinessError()), "fallback": fallback}}, 1)
        assert (fallback.calls, len(harness.dead_letters)) == ([], 1)

    def test_a_fallback_does_not_mark_the_message_done(self):
        handler = always(ConnectionError())
        settings = {"max_retries": 0, "idempotency": {"key": "value.id"}}
        run({"a": {"call": handler, "fallback": Recorder()}}, {"id": 1}, {"id": 1}, **settings)
        assert len(handler.calls) == 2

    def test_a_handover_waits_for_the_fallback(self):
        driver = EngineDriver(handler={"call": print, "fallback": print}, max_retries=0)
        driver.feed("k")
        driver.engine.stop()
        driver.engine.revoked([driver.id()], START + 25)
        driver.end(0, DOWN)
        assert not driver.effects
        driver.end(0)
        assert driver.effects[0].checkpoint.offset == 1


class TestDlqRules:
    def saved(self, *values, error=ConnectionError, **dlq):
        return [letter.message.raw for letter in run({"a": always(error())}, *values, dlq=dlq).dead_letters]

    def test_the_first_rule_that_applies_decides(self):
        rules = {
            "always_save": {"value.n": 1},
            "never_save": {"value.n": [1, 2]},
            "save_if": lambda letter: {2: True, 3: True, 4: False}.get(letter.message.value["n"]),
            "on_exhausted": "drop",
        }
        assert sorted(self.saved(*({"n": n} for n in range(1, 6)), **rules)) == [b'{"n":1}', b'{"n":3}']

    def test_on_exhausted_spares_what_was_never_retried(self):
        assert self.saved(1, error=BusinessError, on_exhausted="log") == [b"1"]

    def test_a_hook_that_raises_means_save(self):
        assert self.saved(1, save_if=lambda _: 1 / 0, on_exhausted="drop") == [b"1"]

    def test_a_payload_that_cannot_be_matched_means_save(self):
        assert self.saved(b"{oops", always_save={"value.n": 1}, never_save={"topic": "*"}) == [b"{oops"]
