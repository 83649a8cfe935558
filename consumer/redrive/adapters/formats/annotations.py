"""Fits plain values to a handler's annotation."""

from collections.abc import Callable
from typing import Any, get_args

import msgspec
import pydantic
from pydantic.dataclasses import is_pydantic_dataclass


def converter(annotation: Any) -> Callable[[Any], Any]:
    if annotation in (Any, object):
        return lambda value: value
    if needs_pydantic(annotation):
        return pydantic.TypeAdapter(annotation).validate_python
    require_structure(annotation)
    return lambda value: msgspec.convert(value, annotation, dec_hook=custom, str_keys=True)


def require_structure(annotation: Any) -> None:
    # No payload would ever fit, so the whole topic would go to the DLQ.
    info = msgspec.inspect.type_info(annotation)
    if annotation is not object and isinstance(info, msgspec.inspect.CustomType):
        raise TypeError("it is not a dataclass, TypedDict, Struct or pydantic model")


def require(annotation: Any, given: type) -> None:
    if annotation not in (Any, object, given, given | None):
        raise TypeError(f"this format gives {given.__name__}")


def needs_pydantic(annotation: Any) -> bool:
    """msgspec would refuse a union of models, and skip the validators of a pydantic dataclass."""
    if _is_model(annotation) or (isinstance(annotation, type) and is_pydantic_dataclass(annotation)):
        return True
    return any(map(needs_pydantic, get_args(annotation)))


def custom(annotation: Any, value: Any) -> Any:
    if not _is_model(annotation):
        return value
    try:
        return annotation.model_validate(value)
    except pydantic.ValidationError as error:
        raise ValueError(problem(error)) from None


def problem(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, found['loc'])) or '$'}: {found['msg']}" for found in error.errors()
        )
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    return str(error)


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel)
