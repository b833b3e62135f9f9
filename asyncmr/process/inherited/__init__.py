"""What a task inherits from the client, so that a job gives the same answer in a slot as in the client.

A job's functions depend on more than their code: on the script's classes, on environment variables, on
libraries' settings and on random generators. The client records these when it submits a job. A slot serves
several jobs in turn, so it puts a job's state in place before each attempt, and undoes it afterwards.

- `definitions` gives the script's classes their names, and the attributes that they had for this job.
- `local_classes` keeps the unpickling of a value from resetting the attributes of its class.
- `process_state` carries over environment variables, the working folder and libraries' settings.
- `log_setup` and `warning_filters` do the same for logging and for warnings.
- `randomness` seeds the random generators for each task, and `module_generators` finds those in modules.
- `surroundings` bundles the state that must be in place before the job's code is unpickled.

The functions below are called by the pickle of a job's program, as a slot loads it.
"""

import functools
import linecache
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from asyncmr.process.inherited.definitions import Classes, Definitions


@dataclass(frozen=True, slots=True)
class LoadedProgram[T]:
    """A program with the random `generators` and the `per_slot` `factories` that it refers to."""

    program: T
    definitions: Definitions
    generators: Sequence[Any]
    factories: Sequence[object]


def load_program[T](
    program: T,
    earlier: Classes,
    own: Classes,
    sources: dict[str, list[str]],
    attributes: Sequence[tuple[type, list[str]]],
    functions: Sequence[Any],
    generators: Sequence[Any],
    factories: Sequence[object],
) -> LoadedProgram[T]:
    """`own` has the classes that this program uses, and `earlier` those of the driver's earlier steps."""
    for path, lines in sources.items():
        pin_source(path, lines)
    return LoadedProgram(program, Definitions(earlier | own, attributes, functions), generators, factories)


def pin_source(path: str, lines: list[str]) -> None:
    """Make tracebacks show these lines, whatever this machine has at that path."""
    linecache.cache[path] = (sum(map(len, lines)), None, lines, path)


def imported_global(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def type_alias(name: str, value: Any, parameters: tuple[Any, ...]) -> Any:
    return typing.TypeAliasType(name, value, type_params=parameters)


def with_cache[T](function: Callable[..., T], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
