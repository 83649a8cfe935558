"""Converts plain values, such as dicts and lists, to the type that a handler is annotated with."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_args

import msgspec
import pydantic
from pydantic.dataclasses import is_pydantic_dataclass

from redrive.adapters.formats.typed_fields import Expected, prepare


def converter(annotation: Any) -> Callable[[Any], Any]:
    """Return a function that validates a plain value and converts it to `annotation`.

    Raises TypeError if no value could be converted to that type.
    """
    if annotation in (Any, object):
        return lambda value: value
    uses_pydantic = needs_pydantic(annotation) or _has_union_of_classes(annotation)
    if uses_pydantic:
        validate: Callable[[Any], Any] = _validator(annotation)
    else:
        require_structure(annotation)
        validate = partial(convert, annotation=annotation)
    build = (lambda cls, record: _validator(cls)(record)) if uses_pydantic else _with_tag
    expected = Expected(annotation)
    return lambda value: validate(prepare(value, expected, build))


def convert(value: Any, annotation: Any) -> Any:
    """Convert a plain value to a type that msgspec supports."""
    return msgspec.convert(value, annotation, dec_hook=decode_nested_model, str_keys=True)


def _validator(annotation: Any) -> Callable[[Any], Any]:
    return (
        _class_validator(annotation)
        if isinstance(annotation, type)
        else pydantic.TypeAdapter(annotation).validate_python
    )


@cache
def _class_validator(cls: type) -> Callable[[Any], Any]:
    return pydantic.TypeAdapter(cls).validate_python


def _with_tag(cls: Any, record: dict[str, Any]) -> dict[str, Any]:
    """Add the field by which msgspec tells the Structs of a union apart."""
    config = getattr(cls, "__struct_config__", None)
    return {config.tag_field: config.tag} | record if config and config.tag_field else record


def _has_union_of_classes(annotation: Any) -> bool:
    """Whether msgspec refuses the annotation, as it does a union of dataclasses, and pydantic accepts it."""
    try:
        msgspec.inspect.type_info(annotation)
        msgspec.json.Decoder(annotation)
    except TypeError as refusal:
        try:
            _validator(annotation)
        except (pydantic.PydanticUserError, TypeError):
            raise refusal from None
        return True
    return False


def require_structure(annotation: Any) -> None:
    """Raise TypeError if `annotation` is an ordinary class, which msgspec cannot build from a payload."""
    # No payload would ever match such a class, so the whole topic would go to the DLQ.
    info = msgspec.inspect.type_info(annotation)
    if annotation is not object and isinstance(info, msgspec.inspect.CustomType):
        raise TypeError("it is not a dataclass, TypedDict, Struct or pydantic model")


def needs_pydantic(annotation: Any) -> bool:
    """Return whether `annotation` is or contains a pydantic model or a pydantic dataclass.

    msgspec cannot decode these. It refuses a union of models, and skips a pydantic dataclass's validators.
    """
    if _is_model(annotation) or (isinstance(annotation, type) and is_pydantic_dataclass(annotation)):
        return True
    return any(map(needs_pydantic, get_args(annotation)))


def decode_nested_model(annotation: Any, value: Any) -> Any:
    """Validate a pydantic model nested in a type that msgspec decodes. This is msgspec's `dec_hook`."""
    if not _is_model(annotation):
        return value
    try:
        return annotation.model_validate(value)
    except pydantic.ValidationError as error:
        raise ValueError(describe_error(error)) from None


def describe_error(error: Exception) -> str:
    """Describe a decoding error. For pydantic's errors, the description omits the input values."""
    if isinstance(error, pydantic.ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, found['loc'])) or '$'}: {found['msg']}" for found in error.errors()
        )
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    return str(error)


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel)
