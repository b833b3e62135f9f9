"""What a sequential run sees in the user's modules, beyond their source.

A slot imports a module anew. A sequential run uses the one in this process, whose globals the program may
have changed, and whose file may have been edited since it was imported.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from asyncmr.client.fingerprint.bytecode import code_digest
from asyncmr.client.fingerprint.callables import CACHED_FUNCTION, INCIDENTAL, is_definition
from asyncmr.client.fingerprint.modules import Modules
from asyncmr.client.fingerprint.plain import ATOMS, CONTAINERS
from asyncmr.process.inherited.definitions import cached_results


def live_values(modules: Modules, module: str, name: str) -> Iterator[object]:
    """All that stands for a global as it is now. Nothing if a slot is sure to see the same."""
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    if name not in namespace or issubclass(type(value := namespace[name]), ModuleType):
        return
    if _is_as_imported(modules, module, name, value):
        return
    yield value
    if type(value) is CACHED_FUNCTION:
        yield cached_results(value)
    if is_definition(value) and value.__module__ == module:  # So far, it has counted only by its name.
        yield from ((code_digest(each.__code__), _defaults(each)) for each in _functions_in(value))
        if type(value) is FunctionType:
            yield vars(value)
        if isinstance(value, type):
            data = {key: each for key, each in vars(value).items() if type(each) in ATOMS | CONTAINERS}
            yield {key: data[key] for key in data if key not in INCIDENTAL}


def _is_as_imported(modules: Modules, module: str, name: str, value: Any) -> bool:
    """This can be told only of an imported definition, a literal, or a function with no decorator."""
    outline = modules.outline(module)
    if is_definition(value) and outline.aliases.get(name) == f"{value.__module__}.{value.__qualname__}":
        return True
    if name not in outline.definitions or outline.definitions[name].co_names != (name,):
        return False
    fresh: dict[str, Any] = {}
    with suppress(Exception):
        exec(outline.definitions[name], fresh)  # It uses no name, so it has no effect.
        if name not in outline.functions:
            return type(value) is type(fresh[name]) and repr(value) == repr(fresh[name])
        return (
            type(value) is FunctionType
            and not vars(value)
            and (value.__module__, value.__qualname__) == (module, name)
            and code_digest(value.__code__) in _function_digests(modules.source(module))
            and repr(_defaults(value)) == repr(_defaults(fresh[name]))
        )
    return False


def _defaults(function: FunctionType) -> object:
    return function.__defaults__, function.__kwdefaults__


@lru_cache(maxsize=256)
def _function_digests(source: bytes) -> set[bytes]:
    """A function compiles differently on its own, as an outline has it, than among the module's imports."""
    with warnings.catch_warnings(action="ignore"):
        whole = compile(source, "", "exec", dont_inherit=True)
    return {code_digest(each) for each in whole.co_consts if isinstance(each, CodeType)}


def _functions_in(definition: Any) -> Iterator[FunctionType]:
    """A function and those that it wraps, or the same for each method of a class."""
    waiting = list(vars(definition).values()) if isinstance(definition, type) else [definition]
    for each in waiting:
        if type(each) is FunctionType:
            yield each
            inner = vars(each).get("__wrapped__")
        elif type(each) in (staticmethod, classmethod, CACHED_FUNCTION):
            inner = each.__wrapped__
        else:
            inner = each.fget if type(each) is property else None
        if not any(inner is other for other in waiting):
            waiting.append(inner)
