"""Walks a decoded value along its annotation, to prevent changes that validation would make in silence.

Left alone, msgspec and pydantic round a long number into a float. Pydantic also rounds a JSON number on its
way to a Decimal, takes a count of days for seconds, and picks the first class of a union that fits.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache, cached_property, partial
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec
import pydantic

from redrive.adapters.formats.shapes import Fields
from redrive.core.util.exact_json import Number, float_or_number

Build = Callable[[Any, Any], Any]
"""Takes a class of a union and a record, and returns a value that validation can take only for that class."""


class UnionRecord(dict[str, Any]):
    """An Avro record from a union of several. It knows its own name, and the names of the others."""

    name = ""
    other_names: tuple[str, ...] = ()


def likeness(class_name: str, record_name: str) -> int:
    """Return the length of an Avro record's short name if the class is named after it, and otherwise 0."""
    own, name = class_name.lower(), record_name.rpartition(".")[2].lower()
    return len(name) if own.startswith(name) or own.endswith(name) else 0


class OutOfRange(int):
    """The stored number of an Avro date or time that Python's type cannot hold."""

    __slots__ = ()


def types_in(annotation: Any) -> set[type]:
    """Return every class that the annotation mentions, at any depth."""
    found: set[type] = set()
    pending, seen = [annotation], []
    while pending:
        for each in _choices(pending.pop()):
            if each in seen:
                continue
            seen.append(each)
            pending += get_args(each)
            if isinstance(cls := get_origin(each) or each, type) and cls not in found:
                found.add(cls)
                pending += (_fields_of_class(cls) or {}).values()
    return found


def annotated_fields(annotation: Any) -> Fields | None:
    """Return the fields that an annotation names for a value, or for its items if it is a list."""
    classes = [
        item
        for each in _choices(annotation)
        for item in (_choices(get_args(each)[0]) if get_origin(each) is list and get_args(each) else [each])
    ]
    members: dict[str, list[Any]] = {}
    is_complete = True
    for cls in classes:
        config = getattr(cls, "__struct_config__", None)
        if not (fields := _fields(cls)) or hasattr(cls, "_fields") or (config and config.array_like):
            return None
        for name, each in (fields | ({config.tag_field: str} if config and config.tag_field else {})).items():
            members.setdefault(name, []).append(each)
        forbids = getattr(cls, "model_config", {}).get("extra") == "forbid"
        is_complete &= config.forbid_unknown_fields if config else forbids
    shapes = {name: partial(annotated_fields, each) for name, each in members.items()}
    return Fields(dict(shapes), is_complete) if classes else None


class Expected:
    """What an annotation expects at one place in a value. It works out the places below it only once."""

    def __init__(self, annotation: Any) -> None:
        self.choices = _choices(annotation)
        self.classes = [each for each in self.choices if _fields(each) is not None]
        self.mappings = list(filter(_is_mapping, self.choices))
        self._members: dict[tuple[Any, ...], dict[str | None, Expected]] = {}

    @cached_property
    def items(self) -> list["Expected"]:
        """What is expected of a list's items. The last entry stands for all that follow."""
        for each in self.classes:
            config = getattr(each, "__struct_config__", None)
            if hasattr(each, "_fields") or (config and config.array_like):
                tag = [Any] if config and config.tag else []
                return [Expected(field) for field in (*tag, *(_fields(each) or {}).values(), Any)]
        lists = (each for each in self.choices if get_args(each) and each not in self.mappings + self.classes)
        return [Expected(each) for each in get_args(next(lists, None)) if each is not ...] or [Expected(Any)]

    def members(self, classes: list[Any]) -> dict[str | None, "Expected"]:
        """What is expected of each field if the value is one of `classes`. `None` stands for other keys."""
        if (key := tuple(classes)) not in self._members:
            values = [each for mapping in self.mappings for each in get_args(mapping)[1:]]
            fields = [_fields(each) or {} for each in classes]
            self._members[key] = {None: Expected(values)} | {
                name: Expected([each[name] for each in fields if name in each] + values)
                for name in set().union(*fields)
            }
        return self._members[key]


def prepare(value: Any, expected: Expected, build: Build, path: str = "$") -> Any:
    """Return the value that validation should be given. Raises a ValueError that names the field."""
    if isinstance(value, dict):
        return _prepare_object(value, expected, build, path)
    if isinstance(value, list):
        items, last = expected.items, len(expected.items) - 1
        return [
            each if type(each) is str else prepare(each, items[min(at, last)], build, f"{path}[{at}]")
            for at, each in enumerate(value)
        ]
    return (
        _prepare_scalar(value, expected.choices, path) if isinstance(value, (int, Decimal, Number)) else value
    )


def _prepare_scalar(value: Any, choices: list[Any], path: str) -> Any:
    if isinstance(value, Number):
        return _prepare_json_number(value, choices, path)
    if isinstance(value, OutOfRange):
        if int not in choices and any(each in choices for each in (date, datetime, time)):
            raise ValueError(f"{path} is beyond the range of Python's type. Annotate it with `| int` too")
        return int(value)
    is_narrowed = float in choices and type(value) not in choices and Decimal not in choices
    if is_narrowed and isinstance(value, int | Decimal) and not _fits_float(value):
        raise ValueError(f"{path} cannot be held by a float. Annotate it as int or Decimal")
    return value


def _prepare_json_number(number: Number, choices: list[Any], path: str) -> Number | str:
    """Return the number as it is, or else in a form that does not pass through a float."""
    text = number.text
    if text.lstrip("-").isdigit():
        _prepare_scalar(int(text), choices, path)
    elif number.has_digits and isinstance(float_or_number(text), Number):
        if Decimal in choices:
            return text
        if int in choices and float not in choices and re.fullmatch(r"-?\d+\.0+", text):
            return Number(text.partition(".")[0])
        _prepare_scalar(float_or_decimal(text), choices, path)
    return number


def float_or_decimal(text: str) -> float | Decimal:
    """Convert a JSON number to the nearest float, or to a Decimal if it is beyond a float's range."""
    number = float(text)
    return Decimal(text) if math.isinf(number) or (not number and Decimal(text)) else number


def _fits_float(value: int | Decimal) -> bool:
    exact = Decimal(value)
    return math.isfinite(rounded := float(exact)) and exact in (Decimal(rounded), Decimal(repr(rounded)))


def _prepare_object(value: dict[str, Any], expected: Expected, build: Build, path: str) -> Any:
    classes = expected.classes
    if isinstance(value, UnionRecord) and classes:
        classes = _classes_for(value, classes)
        if not classes and not expected.mappings:
            raise ValueError(f"{path} is a {value.name}, for which the annotation has no class")
    members = expected.members(classes)
    prepared = {
        key: each
        if type(each) is str
        # A map's keys are data, so an error does not quote them.
        else prepare(
            each, members.get(key) or members[None], build, f"{path}.{key if key in members else '*'}"
        )
        for key, each in value.items()
    }
    has_choice = len(expected.classes) + len(expected.mappings) > 1
    return (
        build(classes[0], prepared)
        if isinstance(value, UnionRecord) and len(classes) == 1 and has_choice
        else prepared
    )


def _classes_for(record: UnionRecord, classes: list[Any]) -> list[Any]:
    """Return the classes that are named after the record, or else those that are named after no other."""

    if len(classes) == 1:
        # One class may serve several branches, unless it is clearly that of another.
        own = classes[0].__name__.lower()
        others = [name.rpartition(".")[2].lower() for name in record.other_names]
        return [] if own in others and own not in record.name.rpartition(".")[2].lower() else classes
    scores = {
        cls: (
            likeness(cls.__name__, record.name),
            max(likeness(cls.__name__, name) for name in record.other_names),
        )
        for cls in classes
    }
    named = [cls for cls, (own, other) in scores.items() if own and own >= other]
    exact = [cls for cls in named if scores[cls][0] == len(cls.__name__)]
    return exact or named or [cls for cls, (_, other) in scores.items() if not other]


def _choices(annotation: Any) -> list[Any]:
    """Return the members of a union or a list of annotations, without `Annotated`, aliases or `None`."""
    origin = get_origin(annotation)
    if isinstance(annotation, list) or origin in (Union, UnionType):
        members = annotation if isinstance(annotation, list) else get_args(annotation)
        return [choice for each in members for choice in _choices(each)]
    if origin is Annotated:
        return _choices(get_args(annotation)[0])
    if inner := getattr(annotation, "__supertype__", None):
        return _choices(inner)
    if getattr(annotation, "__pydantic_root_model__", False):
        return _choices(annotation.model_fields["root"].annotation)
    if type(annotation).__name__ == "TypeAliasType":
        return _choices(annotation.__value__)
    return [] if annotation is NoneType else [annotation]


def _is_mapping(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    return isinstance(cls, type) and not is_typeddict(cls) and issubclass(cls, Mapping)


def _fields(cls: Any) -> dict[str, Any] | None:
    """Return a class's annotations by their names in a payload, or `None` if it is not built from fields."""
    origin = get_origin(cls) or cls
    fields = _fields_of_class(origin) if isinstance(origin, type) else None
    given = dict(zip(getattr(origin, "__parameters__", ()), get_args(cls), strict=False))
    return fields and {name: _substituted(each, given) for name, each in fields.items()}


def _substituted(annotation: Any, given: dict[Any, Any]) -> Any:
    """Fill in the type variables of a generic class's field."""
    if isinstance(annotation, TypeVar):
        return given.get(annotation, Any)
    variables = getattr(annotation, "__parameters__", ()) if get_origin(annotation) else ()
    return annotation[tuple(given.get(each, Any) for each in variables)] if variables else annotation


@cache
def _fields_of_class(cls: Any) -> dict[str, Any] | None:
    if issubclass(cls, msgspec.Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(cls)}
    if issubclass(cls, pydantic.BaseModel) or hasattr(cls, "__pydantic_fields__"):
        fields = cls.model_fields if issubclass(cls, pydantic.BaseModel) else cls.__pydantic_fields__
        found = {name: each.annotation for name, each in fields.items()}
        return found | dict(pair for each in fields.values() for pair in _aliases(each))
    if dataclasses.is_dataclass(cls) or any(
        hasattr(cls, each) for each in ("__total__", "__attrs_attrs__", "_fields")
    ):
        try:
            return get_type_hints(cls)
        except NameError:
            return {}  # Pydantic can resolve local names that this function cannot see.
    return None


def _aliases(field: Any) -> Iterator[tuple[str, Any]]:
    """Yield each other key under which pydantic looks for a field, with what it expects there."""
    for alias in filter(None, getattr(field.validation_alias, "choices", [field.validation_alias])):
        key, *steps = getattr(alias, "path", [alias])
        annotation = field.annotation
        for step in reversed(steps):
            annotation = (
                GenericAlias(list, annotation)
                if isinstance(step, int)
                else GenericAlias(dict, (str, annotation))
            )
        yield key, annotation
