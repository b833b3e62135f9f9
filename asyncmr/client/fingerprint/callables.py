"""What a fingerprint needs to know of a function or a class."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType
from typing import Any

CACHED_FUNCTION = type(functools.cache(len))
_SYSTEM, _READERS = ("_io", "posix", "_sqlite3"), ("open", "stat", "lstat", "listdir", "scandir", "connect")
# These attributes say where a class was written, or are filled in as it is used.
INCIDENTAL = frozenset(["__firstlineno__", "__annotations_cache__", "__annotate_func__", "__annotations__"])


def is_definition(value: object) -> bool:
    # Not `isinstance`, which would make a lazy proxy build its object.
    kind = type(value)
    is_one = kind is FunctionType or issubclass(kind, type) or (kind is CACHED_FUNCTION)
    return (
        is_one
        and isinstance(getattr(value, "__module__", None) or "", str)
        and hasattr(value, "__qualname__")
    )


def reads_files(value: Any) -> bool:
    return type(value) is BuiltinFunctionType and value.__name__ in _READERS and value.__module__ in _SYSTEM


def is_fixed(definition: Any) -> bool:
    """Whether its name says all about it, given the versions of Python and asyncmr."""
    return str(definition.__module__).partition(".")[0] in ("asyncmr", "builtins")


def is_method(function: Any) -> bool:
    """Of a class at the top of its file."""
    return "." in function.__qualname__ and "<" not in function.__qualname__


def name_of(definition: Any) -> str:
    """A method counts as part of its class."""
    *outer, name = definition.__qualname__.split(".")
    if outer and outer[-1] != "<locals>":
        return f"`{outer[-1]}`"
    if name == "<lambda>":
        return "a lambda"
    return "" if name.startswith("__") else f"`{name}`"


def named_arguments(bound: functools.partial[Any]) -> Iterator[tuple[str, object]]:
    """Each with what a message calls it, which is empty if that is not known."""
    code = bound.func.__code__ if type(bound.func) is FunctionType else None
    names = code.co_varnames[: code.co_argcount] if code else ()
    for place, argument in enumerate(bound.args):
        yield f"`{names[place]}`" if place < len(names) else "", argument
    yield from ((f"`{name}`", argument) for name, argument in bound.keywords.items())


def annotations_of(definition: Any) -> object:
    """A library may act on them. One that names something undefined cannot be acted on."""
    with suppress(Exception):
        return dict(definition.__annotations__)
    return None
