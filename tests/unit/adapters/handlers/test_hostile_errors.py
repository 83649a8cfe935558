import asyncio
import contextvars
import threading
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import pytest

from redrive import BusinessError, Message, PoisonError, TransientError
from redrive.testing import Harness
from tests.support.handlers import always, harness_after_sending
from tests.unit.adapters.handlers.hostile import RAISED, caused, frozen, hostile_class

BASES = {
    BusinessError: "business",
    PoisonError: "poison",
    TransientError: "transient",
    ValueError: "poison",
    ConnectionError: "transient",
    **dict.fromkeys([OSError, SystemExit, GeneratorExit, StopIteration, asyncio.CancelledError], "transient"),
}
STYLES = ["def", "async", "def returning a coroutine", "async returning a coroutine"]
BATCH = {"batch": {"size": 1}}


def in_style(style, function):
    async def as_async(message):
        await asyncio.sleep(0)
        return function(message)

    async def without_await(message):
        return as_async(message)

    return dict(zip(STYLES, [function, as_async, lambda m: as_async(m), without_await], strict=True))[style]


def raises(error):
    def handle(_):
        raise error

    return handle


def letters(handler, **config):
    """Sends one message through a ladder of one retry, and returns the dead letters."""
    harness = Harness(None, {"handler": handler, "max_retries": 1, **config})
    harness.send({"id": 1}, key="k", headers={"a": "b"})
    harness.drain()
    return harness.dead_letters


@pytest.mark.parametrize("first_seed", range(0, 1000, 100))
def test_whatever_a_handler_raises_its_message_fails_in_the_right_category(first_seed):
    for seed in range(first_seed, first_seed + 100):
        rng = Random(seed)
        base, category = rng.choice(list(BASES.items()))
        error = hostile_class(rng, base)()
        if rng.random() < 0.3:
            error = caused(hostile_class(rng, RuntimeError)(), error)
        elif rng.random() < 0.3:
            # Python itself cannot put an error into a group if reading its `__class__` raises.
            with suppress(*RAISED):
                error = BaseExceptionGroup("group", [error, BusinessError()])
        role = rng.choice(["single", "batch", "batch entry", "fallback"])
        function = (lambda _, error=error: [error]) if role == "batch entry" else raises(error)
        handler = {"call": in_style(rng.choice(STYLES), function)} | (BATCH if "batch" in role else {})
        if role == "fallback":
            handler, category = {"call": always(TimeoutError()), "fallback": handler}, "transient"
        found = [(each.category, each.attempts, each.message.raw) for each in letters(handler)]
        assert found == [(category, 1 if category == "business" else 2, b'{"id":1}')], f"seed {seed}"


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_a_handler_that_returns_a_hostile_object_has_succeeded(first_seed):
    for seed in range(first_seed, first_seed + 100):
        rng = Random(seed)
        result, batch = hostile_class(rng, object)(), rng.random() < 0.5
        function = in_style(rng.choice(STYLES), lambda _, result=[result] if batch else result: result)
        assert letters({"call": function} | (BATCH if batch else {})) == [], f"seed {seed}"


@pytest.mark.parametrize("style", STYLES)
def test_a_frozen_dataclass_is_a_failure_like_any_other(style):
    [letter] = letters(in_style(style, raises(frozen(BusinessError))))
    assert (letter.category, letter.error_type.rpartition(".")[2]) == ("business", "Frozen")
    assert "raise error" in letter.stacktrace


@pytest.mark.parametrize(
    ("depth", "width"), [(3000, 1), (1, 20_000), (60, 2)], ids=["deep", "wide", "shared"]
)
def test_a_huge_group_keeps_its_category(depth, width):
    error = BusinessError("leaf")
    for _ in range(depth):
        error = ExceptionGroup("level", [error] * width)
    [letter] = letters(raises(error))
    assert letter.category == "business"
    assert "ExceptionGroup: level" in letter.stacktrace


def test_a_group_that_is_the_cause_of_its_own_member_is_retried():
    member = RuntimeError()
    [letter] = letters(raises(caused(member, ExceptionGroup("cycle", [member, BusinessError()]))))
    assert (letter.category, letter.attempts) == ("transient", 2)


def test_a_stack_trace_shows_causes_members_and_notes():
    error = ExceptionGroup("both", [caused(PoisonError("outer"), KeyError("inner"))])
    error.add_note("a note")
    [letter] = letters(raises(error))
    for part in (
        "KeyError: 'inner'",
        "direct cause",
        "PoisonError: outer",
        "both (1 sub-exception)",
        "a note",
    ):
        assert part in letter.stacktrace


def test_an_error_object_that_is_raised_again_carries_nothing_from_other_messages():
    shared = BusinessError()

    def handle(message):
        try:
            int(message.value)
        except ValueError:
            raise shared  # noqa: B904
        raise shared

    def classify(error, message):
        raise KeyError(message.value)

    config = {"errors": {"classify": classify}, "max_retries": 0}
    first, second = harness_after_sending(["private", "2"], handle, config).dead_letters
    assert "invalid literal" in first.stacktrace
    assert "private" not in second.stacktrace
    assert second.stacktrace.count("Classifying") == 1
    assert not hasattr(shared, "__notes__")


def test_one_error_object_may_be_raised_on_several_threads():
    handle, found = raises(frozen(BusinessError)), []
    threads = [
        threading.Thread(
            target=lambda: found.extend(harness_after_sending(range(100), handle, {}).dead_letters)
        )
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [letter.category for letter in found] == ["business"] * 400


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("settings", [{}, BATCH])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("work", [generator, async_generator])
def test_a_generator_returned_in_place_of_the_work_is_poison(work, style, settings):
    [letter] = letters({"call": in_style(style, lambda _: work()), **settings})
    assert letter.category == "poison"


@pytest.mark.parametrize("entry", [lambda: asyncio.sleep(0), generator, lambda: BusinessError])
def test_a_batch_entry_that_is_unrun_work_or_an_error_class_is_poison(entry):
    [letter] = letters({"call": lambda _: [entry()], **BATCH})
    assert letter.category == "poison"


def test_a_list_subclass_cannot_hide_its_failures():
    lying = type("Lying", (list,), {"__iter__": lambda _: iter([None] * 9), "__len__": lambda _: 9})
    [letter] = letters({"call": lambda _: lying([BusinessError()]), **BATCH})
    assert letter.category == "business"


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("raised", RAISED)
def test_whatever_a_validator_raises_the_payload_is_unreadable(raised, batch):
    @dataclass
    class Order:
        id: int

        def __post_init__(self):
            raise raised

    def one(message: Message[Order]): ...

    def many(messages: list[Message[Order]]): ...

    [letter] = letters({"call": many, **BATCH} if batch else one)
    assert letter.category == "deserialization"


def test_changes_to_a_message_reach_neither_other_handlers_nor_the_dead_letter():
    seen = []

    def change(messages):
        message = messages.pop()
        seen.append((dict(message.value), list(message.headers)))
        message.value.clear()
        with suppress(AttributeError):
            message.headers._headers.clear()
        with suppress(AttributeError):
            message.raw = b""
        raise BusinessError

    handlers = {name: {"call": change, **BATCH} for name in "ab"}
    found = letters(None, handlers=handlers)
    assert seen == [({"id": 1}, [("a", b"b")])] * 2
    assert [(each.message.value, list(each.message.headers)) for each in found] == seen


def test_a_handler_that_cancels_its_own_task_does_not_end_the_test():
    async def handle(_):
        asyncio.current_task().cancel()
        raise BusinessError

    assert [letter.category for letter in letters(handle)] == ["business"]


@pytest.mark.parametrize("style", STYLES)
def test_a_context_variable_does_not_reach_the_next_call(style):
    tenant, seen = contextvars.ContextVar("tenant", default=None), []

    def handle(message):
        seen.append(tenant.get())
        tenant.set(message.value)

    harness_after_sending([1, 2], in_style(style, handle), {})
    assert seen == [None, None]
