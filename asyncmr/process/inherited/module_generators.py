"""Finds the random generators that a local module holds: in the client, and again in a slot.

A slot imports such a module for itself, so a generator with a fixed seed would start alike in every slot.
"""

import pickle
import sys
from collections.abc import Collection, Mapping
from importlib import import_module
from types import FunctionType
from typing import Any

from asyncmr.process.inherited.randomness import is_generator

Route = tuple[str | int, ...]
"""A module's name, and then the name or index of a member at each level."""

# A larger or deeper container is taken to be data, which is not searched at every step.
_MAX_MEMBERS, _MAX_DEPTH = 1000, 4


def generators_in(modules: Collection[str]) -> dict[Route, Any]:
    """The generators in the modules' globals, and in their classes, objects, functions and containers."""
    found: dict[Route, Any] = {}
    level: list[tuple[Route, Any]] = [((name,), sys.modules[name]) for name in sorted(modules)]
    seen: set[int] = set()
    for _ in range(_MAX_DEPTH):
        holders, level = level, []
        for route, holder in holders:
            for key, member in _members(holder).items():
                if id(member) not in seen:
                    seen.add(id(member))
                    if is_generator(member):
                        found[*route, key] = member
                    elif _may_hold_one(member, modules):
                        level.append(((*route, key), member))
    return found


def generator_at(route: Route, copy: bytes) -> Any:
    """The generator at `route`, or the pickled `copy` if importing the module does not put one there."""
    found: Any = import_module(str(route[0]))
    for key in route[1:]:
        found = _members(found).get(key)
    return found if is_generator(found) else pickle.loads(copy)


def _may_hold_one(value: Any, modules: Collection[str]) -> bool:
    if type(value) in (dict, list, tuple):
        return len(value) <= _MAX_MEMBERS
    # Not `isinstance`, which would make a lazy proxy build its object.
    definition = value if issubclass(type(value), type | FunctionType) else type(value)
    return definition.__module__ in modules


def _members(holder: Any) -> Mapping[Any, Any]:
    kind = type(holder)
    if kind in (list, tuple):
        return dict(enumerate(holder))
    if kind is dict:
        return {key: member for key, member in holder.items() if type(key) in (str, int)}
    if kind is FunctionType:
        return dict(enumerate(holder.__defaults__ or ())) | (holder.__kwdefaults__ or {})
    attributes = vars(holder) if kind.__dictoffset__ else {}
    return {name: member for name, member in list(attributes.items()) if name != "__builtins__"}
