"""Sets Django up, and treats its connections in each call as Django does in a request."""

# Django has no type annotations.
# mypy: disable-error-code="import-untyped"

import os
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core.cache import close_caches
from django.db import connections


def has_settings() -> bool:
    """Return whether Django knows where its settings are."""
    return bool(settings.configured or os.environ.get(ENVIRONMENT_VARIABLE))


def set_up() -> None:
    """Call `django.setup()`, unless the program has called it. A second call would reset its logging."""
    if not (apps.ready or apps.loading):
        django.setup()


class Connections:
    """Closes stale and broken connections before and after each call, on the thread that owns them.

    Django's request signals are not sent, because their other receivers expect an HTTP request.
    """

    def __init__(self) -> None:
        self._idle: list[_OrmThread] = []

    @contextmanager
    def around_sync(self, _message: object = None) -> Iterator[None]:
        """Middleware for a `def` call, whose connections belong to the calling thread."""
        in_transaction = _before_call()
        try:
            yield
        finally:
            _after_call(in_transaction)

    @asynccontextmanager
    async def around_async(self, _message: object = None) -> AsyncIterator[None]:
        """Middleware for an async call, whose connections belong to the thread that `sync_to_async` uses.

        Each running call has such a thread to itself, as each ASGI request has. The thread is then reused, so
        that `CONN_MAX_AGE` works.
        """
        thread = self._idle.pop() if self._idle else _OrmThread()
        token, is_reusable = SyncToAsync.thread_sensitive_context.set(thread.context), False
        try:
            in_transaction = await sync_to_async(_before_call)()
            # A cancelled call skips the clean-up. Its query may still be running, and must not be waited for.
            try:
                yield
            except Exception:
                await sync_to_async(_after_call)(in_transaction)
                is_reusable = True
                raise
            await sync_to_async(_after_call)(in_transaction)
            is_reusable = True
        finally:
            if is_reusable:
                self._idle.append(thread)
            else:
                thread.close()
            SyncToAsync.thread_sensitive_context.reset(token)

    async def close(self) -> None:
        """End the threads of async calls, and close their connections."""
        while self._idle:
            self._idle.pop().close()


class _OrmThread:
    """The one thread on which `sync_to_async` runs functions while `context` is current."""

    def __init__(self) -> None:
        self.context = ThreadSensitiveContext()
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="django")
        SyncToAsync.context_to_thread_executor[self.context] = self._executor

    def close(self) -> None:
        """Have the thread close its connections and end, once its current work is done."""
        # A task that outlives its call may still use the context. asgiref then gives it a new thread.
        del SyncToAsync.context_to_thread_executor[self.context]
        with suppress(RuntimeError):  # The interpreter is exiting, and has ended the thread.
            self._executor.submit(connections.close_all)
        self._executor.shutdown(wait=False)


def _before_call() -> set[str]:
    """Prepare this thread's connections. Return the aliases of those that are already in a transaction.

    Such a transaction belongs to the caller, which is a `TestCase` that runs the Harness. Closing its
    connection would break the test.
    """
    in_transaction = set()
    for connection in connections.all(initialized_only=True):
        if not connection.force_debug_cursor:  # `assertNumQueries` sets this while it counts.
            connection.queries_log.clear()
        if connection.in_atomic_block:
            in_transaction.add(connection.alias)
        else:
            connection.close_if_unusable_or_obsolete()
    return in_transaction


def _after_call(in_transaction: set[str]) -> None:
    for connection in connections.all(initialized_only=True):
        if connection.alias not in in_transaction:
            connection.close_if_unusable_or_obsolete()
    close_caches()
