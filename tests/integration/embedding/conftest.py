import asyncio
import inspect
import threading

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test of this folder on a new event loop, which stands for the application's."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}), debug=True)
    return True


class Gate:
    """Blocks the threads that call it, until the test opens it."""

    def __init__(self):
        self._open = threading.Event()
        self.threads = []

    def __call__(self, *_):
        self.threads.append(threading.current_thread())
        assert self._open.wait(60)

    async def reached(self):
        """Returns while a thread is blocked. That shows that the caller's loop is not the blocked one."""
        async with asyncio.timeout(60):
            while not self.threads:
                await asyncio.sleep(0.01)
        assert threading.current_thread() not in self.threads

    def open(self):
        self._open.set()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def kafka(kafka):
    """The usual client, with the test's topic created."""
    kafka.create()
    return kafka
