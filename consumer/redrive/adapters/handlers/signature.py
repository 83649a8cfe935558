"""What a handler's signature says about how to call it."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

from redrive.core.model.message import Message


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def schema_of(function: Callable[..., Any], *, batched: bool) -> Any:
    """The `T` of `Message[T]`. Raises TypeError for what cannot be a handler."""
    if inspect.isgeneratorfunction(_inner(function)) or inspect.isasyncgenfunction(_inner(function)):
        raise TypeError("it is a generator, so calling it would do nothing. Remove the yield.")
    annotation = _annotation(function)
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


def _annotation(function: Callable[..., Any]) -> Any:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return Any  # built in
    parameters = list(signature.parameters.values())
    if _takes_one(signature):
        return _resolved(parameters[0].annotation, function)
    if not _takes_one(inspect.signature(function, follow_wrapped=False)):
        raise TypeError("it must take one argument, the message.")
    # A decorator supplies the other arguments, so only its annotation tells which one is the message.
    for parameter in parameters:
        if "Message[" in str(parameter.annotation):
            return _resolved(parameter.annotation, function)
    return Any


def _takes_one(signature: inspect.Signature) -> bool:
    with contextlib.suppress(TypeError):
        signature.bind(None)
        return True
    return False


def _resolved(written: Any, function: Callable[..., Any]) -> Any:
    if written is inspect.Parameter.empty:
        return Any
    # Only this annotation is resolved: the others may name what is imported for type checkers alone.
    names = {"Message": Message, **getattr(_inner(function), "__globals__", {})}
    holder = type("Holder", (), {"__annotations__": {"message": written}})
    try:
        return typing.get_type_hints(holder, names, {}, include_extras=True)["message"]
    except NameError as error:
        raise TypeError(f"its annotation cannot be read: {error}. Define it in the module itself.") from None


def _inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that was written, beneath partials, decorators and callable objects."""
    inner: Callable[..., Any] = inspect.unwrap(function)
    if isinstance(inner, functools.partial):
        return _inner(inner.func)
    call = type(inner).__call__
    return _inner(call) if inspect.isfunction(call) else inner
