"""Exceptions and other objects that use everything Python allows to get in the way."""

import asyncio
from dataclasses import dataclass

RAISED = [KeyError, RecursionError, SystemExit, GeneratorExit, StopIteration, asyncio.CancelledError]
METHODS = ["__getattr__", "__getattribute__", "__setattr__", "__bool__", "__len__", "__eq__", "__hash__"]
METHODS += ["__str__", "__repr__", "__iter__", "__format__", "add_note", "with_traceback"]
PROPERTIES = ["__notes__", "__cause__", "__context__", "__traceback__", "__suppress_context__", "__class__"]
PROPERTIES += ["args", "response", "headers", "exceptions", "errno", "category", "retry_after"]
METACLASS_METHODS = ["__getattribute__", "__hash__", "__eq__", "__repr__", "__bool__"]


def raising(kind):
    def method(*_):
        raise kind("from a special method")

    return method


class Text(str):
    __getitem__ = __len__ = __format__ = encode = partition = startswith = raising(KeyError)

    def __str__(self):
        return self


LIES = [
    {"__bool__": lambda _: False},
    {"__len__": lambda _: 0},
    {"__eq__": lambda *_: True, "__hash__": None},
    {"__str__": lambda _: Text("odd")},
    {"__str__": lambda _: 7},
    {"__str__": lambda _: "\ud800\x00" * 5000},
    {"__getattr__": lambda self, _: self},
    {"__class__": property(lambda _: ExceptionGroup)},
    {"__cause__": property(lambda self: type(self)())},
    {"__notes__": property(lambda _: iter(int, 1))},
    {"__notes__": [Text("odd"), 7]},
    {"__module__": None},
    {"__module__": Text("odd")},
    {"__qualname__": Text("Odd")},
    {"category": "billing"},
    *({"retry_after": wait} for wait in (float("nan"), float("inf"), -1, "soon", 10**400, [1])),
]


def hostile_class(rng, base):
    """Returns a subclass of `base` with a few random traits."""
    namespace = {"__init__": lambda _: None}
    for _ in range(rng.randint(0, 3)):
        method = raising(rng.choice(RAISED))
        namespace |= rng.choice(
            [{rng.choice(METHODS): method}, {rng.choice(PROPERTIES): property(method)}, rng.choice(LIES)]
        )
    metaclass = type("Meta", (type,), {})
    cls = metaclass("Hostile", (base,), namespace)
    if rng.random() < 0.3:
        setattr(metaclass, rng.choice(METACLASS_METHODS), raising(rng.choice(RAISED)))
    return cls


def frozen(base):
    @dataclass(frozen=True)
    class Frozen(base):
        order: str = "A-17"

    return Frozen()


def caused(error, cause):
    BaseException.__cause__.__set__(error, cause)
    return error
