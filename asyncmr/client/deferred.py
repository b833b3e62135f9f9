"""Prepares for pickling what Python evaluates only when asked: annotations, bounds and lazy imports.

An annotation may name something that is imported only for a type checker. cloudpickle would fail on that of a
function, and it drops all those of a class that nobody has looked at. Such annotations travel as text, as
under `from __future__ import annotations`.
"""

import sys
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAliasType, TypeVar

from asyncmr.process.newer_types import LAZY_IMPORTS

_UNDEFINED = (NameError, AttributeError, ImportError)


def evaluate(definition: FunctionType | type) -> None:
    """For a function or a class that is about to travel by value."""
    if getattr(definition, "__annotate__", None):
        try:
            definition.__annotations__  # noqa: B018 (Python keeps the result, where cloudpickle finds it.)
        except _UNDEFINED:
            definition.__annotations__ = get_annotations(definition, format=Format.STRING)
    if LAZY_IMPORTS and isinstance(definition, FunctionType):
        _finish_imports(definition)


def _finish_imports(function: FunctionType) -> None:
    """Do the lazy imports that the function would. One that fails is left for the workers to try."""
    names = set(_names_in(function.__code__))
    # Rewritten code, such as pytest's assertions, has globals with names that no import could give.
    for name in filter(str.isidentifier, names & function.__globals__.keys()):
        with suppress(ImportError):
            value = eval(name, function.__globals__)
            if type(value) is ModuleType:
                _import_submodules(value, names)


def _import_submodules(module: ModuleType, names: set[str]) -> None:
    """`lazy import a.b` imports `b` only when it is looked up in `a`."""
    prefix = f"{module.__name__}."
    waiting = [each for each in list(getattr(sys, "lazy_modules", ())) if each.startswith(prefix)]
    for name in names.intersection(each.removeprefix(prefix).partition(".")[0] for each in waiting):
        inner = getattr(module, name, None)
        if type(inner) is ModuleType and inner.__name__ == prefix + name:
            _import_submodules(inner, names)


def meaning_of(alias: TypeAliasType) -> Any:
    try:
        return alias.__value__
    except _UNDEFINED:
        return Any


def reduce_undefined(value: object) -> Any:
    """How to pickle a part of an annotation that names something undefined. None for anything else."""
    if type(value) is ForwardRef:
        return ForwardRef, (value.__forward_arg__,)  # Without the globals of its module.
    if type(value) is TypeVar:
        try:
            value.__bound__, value.__constraints__  # noqa: B018
        except _UNDEFINED:
            return _type_variable, (value.__name__,)
    return None


def _type_variable(name: str) -> Any:
    return TypeVar(name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
