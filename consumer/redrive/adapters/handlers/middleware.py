"""Loads middleware, and wraps a handler's function in it."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Protocol

from redrive.adapters.handlers.handler import BatchHandler, Context, Handler
from redrive.adapters.handlers.loading import load
from redrive.adapters.handlers.results import finished
from redrive.adapters.handlers.signature import accepts, is_async, is_async_manager
from redrive.config.model import Config, setting_error
from redrive.core.model.errors import PoisonError
from redrive.core.util.exceptions import discard_unrun, name_of

Function = Callable[[Any], Any]

_ASYNC_ON_DEF = "Write the middleware as a plain context manager, or give it only to async handlers."


class CallScope(Protocol):
    """An integration's own middleware, in a form for each kind of call. It surrounds the user's."""

    def around_sync(self, _message: object = ...) -> Any: ...

    def around_async(self, _message: object = ...) -> AbstractAsyncContextManager[None]: ...


def load_middleware(config: Config, key: str, targets: list[Any]) -> dict[str, Function]:
    """Load the list of middleware in the setting `key`. Return each under the key of its own entry."""
    loaded = {}
    for index, target in enumerate(targets):
        entry = f"{key}[{index}]"
        loaded[entry] = middleware = load(config, entry, target)
        if is_async(middleware):
            raise setting_error(
                config, entry, "is not a context manager. Add a yield where the handler should run."
            )
        if not accepts(middleware, 1):
            raise setting_error(config, entry, "must take one argument, the message.")
    return loaded


def refuse_async_middleware(config: Config, middleware: Mapping[str, Function], handler_key: str) -> None:
    """Raise ConfigError if any of the middleware for the `def` handler at `handler_key` is async."""
    for key, each in middleware.items():
        if is_async_manager(each):
            raise setting_error(config, key, f"is async, and {handler_key} is not. {_ASYNC_ON_DEF}")


def with_middleware(handler: Handler, middleware: Mapping[str, Function], scope: CallScope | None) -> Handler:
    """Return the handler with its function inside the middleware, of which the first is the outermost."""
    layers = list(middleware.items())
    if scope is not None:
        layers.insert(0, ("integrations", scope.around_async if handler.is_async else scope.around_sync))
    if not layers:
        return handler
    function = handler.function if handler.is_async else blocking(handler.function, handler.context, scope)
    wrap = _wrap_async if handler.is_async else _wrap_sync
    for key, each in reversed(layers):
        create = _manager_factory(each, batched=isinstance(handler, BatchHandler))
        # A returned failure is raised inside the middleware, which may have a transaction to roll back.
        function = wrap(function, handler.checked, create, key)
    return dataclasses.replace(handler, function=function)


def blocking(function: Callable[..., Any], context: Context, scope: CallScope | None) -> Callable[..., Any]:
    """Wrap `function`, so that an awaitable that it returns has run on the event loop before it returns."""
    around = nullcontext if scope is None else scope.around_async
    return lambda *arguments: context.awaited(function(*arguments), around)


def _manager_factory(middleware: Function, *, batched: bool) -> Function:
    """Return a function that calls the middleware, and makes a context manager of a bare generator."""

    def create(message: Any) -> Any:
        # Each middleware gets its own list. A message that it removed would otherwise count as handled.
        manager = middleware(message.copy() if batched else message)
        if type(manager) is GeneratorType:
            return contextmanager(lambda: manager)()
        if type(manager) is AsyncGeneratorType:
            return asynccontextmanager(lambda: manager)()
        return manager

    return create


def _wrap_sync(inner: Function, checked: Function, create: Function, key: str) -> Function:
    def call(message: Any) -> Any:
        manager = create(message)
        if not hasattr(type(manager), "__enter__"):
            raise _unusable(manager, key)
        with manager:
            try:
                return checked(inner(message))
            except BaseException as error:
                failure = error
                raise
        # The middleware has suppressed the failure. It must still be routed, and reach outer middleware.
        raise failure

    return call


def _wrap_async(inner: Function, checked: Function, create: Function, key: str) -> Function:
    async def call(message: Any) -> Any:
        manager = create(message)
        manager_is_async = hasattr(type(manager), "__aenter__")
        if not (manager_is_async or hasattr(type(manager), "__enter__")):
            raise _unusable(manager, key)
        with nullcontext() if manager_is_async else manager:
            async with manager if manager_is_async else nullcontext():
                try:
                    result = await inner(message)
                    return None if result is None else checked(await finished(result))
                except BaseException as error:
                    failure = error
                    raise
        raise failure  # The middleware has suppressed it.

    return call


def _unusable(manager: object, key: str) -> PoisonError:
    """Build the error for something that a middleware has returned, and that this call cannot enter."""
    if hasattr(type(manager), "__aenter__"):
        return PoisonError(f"{key} is async, and the handler is not. {_ASYNC_ON_DEF}")
    discard_unrun(manager)
    return PoisonError(f"{key} returned a {name_of(type(manager), '__name__')}. Return a context manager.")
