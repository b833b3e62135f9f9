"""What a program's pickle calls as a slot loads it, to make code that came by value feel at home."""

import functools
import linecache
import sys
import typing
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

Classes = dict[tuple[str, str], type]
"""Top-level classes of scripts, by module and name."""


def arrive(program: T, earlier: Classes, own: Classes, sources: dict[str, list[str]]) -> T:
    """Names let the plain, fast pickler handle the classes' instances; sources fill in tracebacks."""
    for (module, name), kind in (earlier | own).items():
        setattr(sys.modules.setdefault(module, ModuleType(module)), name, kind)
    for path, lines in sources.items():
        pin_source(path, lines)
    return program


def pin_source(path: str, lines: list[str]) -> None:
    """Tracebacks show these lines, whatever this machine has at that path."""
    linecache.cache[path] = (sum(map(len, lines)), None, lines, path)


def imported_global(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def type_alias(name: str, value: Any, parameters: tuple[Any, ...]) -> Any:
    return vars(typing)["TypeAliasType"](name, value, type_params=parameters)


def with_cache(function: Callable[..., T], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
