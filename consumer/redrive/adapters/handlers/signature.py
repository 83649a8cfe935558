"""Inspects a handler's signature to find out how to call it and which payload type it expects."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

from redrive.core.model.failure import summary
from redrive.core.model.message import Message


def is_async(function: Callable[..., Any]) -> bool:
    """Return whether `function` is an `async def`, also inside a partial or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def is_async_manager(function: Callable[..., Any]) -> bool:
    """Return whether `function` is known before any call to give a context manager that is only async."""
    inner = _unwrap(function)
    if isinstance(inner, type):
        return hasattr(inner, "__aenter__") and not hasattr(inner, "__enter__")
    return inspect.isasyncgenfunction(inner)


def is_generator(function: Callable[..., Any]) -> bool:
    """Return whether `function` has a `yield`, so that calling it runs none of its code."""
    return inspect.isgeneratorfunction(_unwrap(function)) or inspect.isasyncgenfunction(_unwrap(function))


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Return whether `function` can be called with `count` positional arguments, as far as can be seen."""
    try:
        inner, outer = inspect.signature(function), inspect.signature(function, follow_wrapped=False)
    except ValueError:
        return True  # Some built-in functions have no signature.
    # A decorator may supply some of the arguments. `contextmanager` is known to supply none.
    from_contextlib = getattr(function, "__globals__", None) is vars(contextlib)
    return _takes(inner, count) or (not from_contextlib and _takes(outer, count))


def schema_of(function: Callable[..., Any], *, batched: bool) -> Any:
    """Return the `T` in the handler's `Message[T]` annotation, or `Any` if it names no type.

    A `batched` handler takes `list[Message[T]]`. Raises TypeError if the function cannot be a handler.
    """
    if is_generator(function):
        raise TypeError("it is a generator, so calling it would do nothing. Remove the yield.")
    annotation = _message_annotation(function)
    if (typing.get_origin(annotation) or annotation) in (list, Sequence):
        if not batched:
            raise TypeError("it takes a list. Add batch: {size: 500}, or have it take one Message.")
        annotation = next(iter(typing.get_args(annotation)), Any)
    elif batched and annotation not in (Any, object):
        raise TypeError("batch is set, so it is given a list. Annotate it list[Message].")
    if annotation in (Any, object, Message):
        return Any
    if typing.get_origin(annotation) is not Message:
        raise TypeError(f"its argument is annotated {annotation}. Write Message, or Message[YourType].")
    return typing.get_args(annotation)[0]


def _message_annotation(function: Callable[..., Any]) -> Any:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return Any  # Some built-in functions have no signature.
    parameters = list(signature.parameters.values())
    if _takes(signature, 1):
        return _resolve_annotation(parameters[0].annotation, function)
    if not _takes(inspect.signature(function, follow_wrapped=False), 1):
        raise TypeError("it must take one argument, the message.")
    # A decorator supplies the other arguments, so only the annotations show which parameter is the message.
    for parameter in parameters:
        if "Message[" in str(parameter.annotation):
            return _resolve_annotation(parameter.annotation, function)
    return Any


def _takes(signature: inspect.Signature, count: int) -> bool:
    with contextlib.suppress(TypeError):
        signature.bind(*[None] * count)
        return True
    return False


def _resolve_annotation(written: Any, function: Callable[..., Any]) -> Any:
    if written is inspect.Parameter.empty:
        return Any
    # Only this annotation is resolved, because the others may use names imported only for type checking.
    names = {"Message": Message, **getattr(_unwrap(function), "__globals__", {})}
    holder = type("Holder", (), {"__annotations__": {"message": written}})
    try:
        return typing.get_type_hints(holder, names, {}, include_extras=True)["message"]
    except NameError as error:
        raise TypeError(f"its annotation cannot be read: {error}. Define it in the module itself.") from None
    except Exception as error:
        raise TypeError(f"its annotation cannot be read ({summary(error)}). Correct it.") from None


def _unwrap(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the user's own function from inside any partials, decorators and callable objects."""
    inner: Callable[..., Any] = inspect.unwrap(function)
    if isinstance(inner, functools.partial):
        return _unwrap(inner.func)
    call = type(inner).__call__
    return _unwrap(call) if inspect.isfunction(call) else inner
