"""Makes a task see the world that it would see in the client, wherever it runs.

A job's functions depend on more than their code, and a slot serves several jobs in turn:

- `definitions` gives the script's classes their names and this job's attributes.
- `local_classes` keeps a value from changing its class as it is unpickled.
- `process_state` carries over what the script changed in its process, such as variables.
- `log_setup` and `warning_filters` do the same for logging and for warnings.
- `randomness` seeds the random generators for each task, and `module_generators` finds some of them.

This module has what a program's pickle calls as a slot loads it.
"""

import functools
import linecache
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Generic, TypeVar

from asyncmr.process.inherited.definitions import Classes, Definitions

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class LoadedProgram(Generic[T]):
    program: T
    definitions: Definitions
    generators: Sequence[Any]
    factories: Sequence[object]


def load_program(
    program: T,
    earlier: Classes,
    own: Classes,
    sources: dict[str, list[str]],
    attributes: Sequence[tuple[type, list[str]]] = (),
    functions: Sequence[Any] = (),
    generators: Sequence[Any] = (),
    factories: Sequence[object] = (),
) -> LoadedProgram[T]:
    """The defaults are for a program that an earlier version left in a journal."""
    for path, lines in sources.items():
        pin_source(path, lines)
    return LoadedProgram(program, Definitions(earlier | own, attributes, functions), generators, factories)


def pin_source(path: str, lines: list[str]) -> None:
    """Tracebacks show these lines, whatever this machine has at that path."""
    linecache.cache[path] = (sum(map(len, lines)), None, lines, path)


def imported_global(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def type_alias(name: str, value: Any, parameters: tuple[Any, ...]) -> Any:
    return vars(typing)["TypeAliasType"](name, value, type_params=parameters)


def with_cache(function: Callable[..., T], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
