import asyncio
import os
import select
from contextlib import closing
from contextvars import ContextVar
from unittest.mock import patch

from redrive.adapters.handlers.event_loop import EventLoop

secret = ContextVar("secret", default=None)


def test_an_action_runs_before_the_next_turn_and_sees_no_variable_of_the_task():
    async def work():
        secret.set("of the task")
        events.loop.call_soon(seen.append, "next turn")
        events.before_next_turn(lambda: seen.append("replaced"))
        events.before_next_turn(lambda: seen.append(secret.get()))
        await asyncio.sleep(0)

    seen = []
    with closing(EventLoop()) as events:
        events.wait_for(work())
    assert seen == [None, "next turn"]


def test_a_child_that_a_timer_has_forked_ends_before_the_action():
    def fork():
        children.append(os.fork())

    async def work():
        events.loop.call_later(0, fork)
        await asyncio.sleep(0)
        events.before_next_turn(lambda: children == [0] and os._exit(7))
        await asyncio.sleep(0)

    children = []
    with closing(EventLoop()) as events:
        events.wait_for(work())
    assert os.waitpid(children[0], 0)[1] == 0


def test_timers_fire_if_select_refuses_the_loops_descriptor():
    refusal = ValueError("filedescriptor out of range in select()")
    with patch.object(select, "select", side_effect=refusal), closing(EventLoop()) as events:
        assert events.wait_for(asyncio.sleep(0.01, "done")) == "done"
