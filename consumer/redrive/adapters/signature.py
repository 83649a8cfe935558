"""What a handler's signature says about how to call it."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from typing import Any

from redrive.core.message import Message


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def schema_of(function: Callable[..., Any]) -> Any:
    """The `T` of `Message[T]`. Raises TypeError for what cannot be a handler."""
    if inspect.isgeneratorfunction(_inner(function)) or inspect.isasyncgenfunction(_inner(function)):
        raise TypeError("it is a generator, so calling it would do nothing. Remove the yield.")
    annotation = _annotation(function)
    if annotation in (Any, object, Message):
        return Any
    if typing.get_origin(annotation) is not Message:
        raise TypeError(f"its argument is annotated {annotation}. Write Message, or Message[YourType].")
    return typing.get_args(annotation)[0]


def _annotation(function: Callable[..., Any]) -> Any:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return Any  # built in
    try:
        signature.bind(None)
    except TypeError:
        raise TypeError("it must take one argument, the message.") from None
    written = next(iter(signature.parameters.values())).annotation
    if written is inspect.Parameter.empty:
        return Any
    # Only this annotation is resolved: the others may name what is imported for type checkers alone.
    module = sys.modules.get(_inner(function).__module__)
    names = {"Message": Message, **getattr(_inner(function), "__globals__", vars(module) if module else {})}
    holder = type("Holder", (), {"__annotations__": {"message": written}})
    try:
        return typing.get_type_hints(holder, names, {}, include_extras=True)["message"]
    except NameError as error:
        raise TypeError(f"its annotation cannot be read: {error}. Define it in the module itself.") from None


def _inner(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    inner: Callable[..., Any] = inspect.unwrap(function)
    return inner
