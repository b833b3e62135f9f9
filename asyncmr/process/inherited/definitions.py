"""The classes and functions that a script defines, in a slot that never imported the script."""

import gc
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from asyncmr.process.inherited import local_classes

Classes = dict[tuple[str, str], type]
"""Classes that are pickled with their code, keyed by module and name."""

LOCAL = "<locals>"
"""Stands for the module of a class that is not at its module's top level, and so cannot be found by name."""

# Python makes these for each class, so a class and its copy differ in them.
_AUTOMATIC = frozenset(["__dict__", "__weakref__", "__slotnames__", "_abc_impl"])


def attributes_of(kind: type) -> dict[str, Any]:
    return {name: value for name, value in vars(kind).items() if name not in _AUTOMATIC}


def cached_results(cached: Any) -> list[Any]:
    """The arguments and the results that a function under `functools.cache` has kept."""
    members = gc.get_referents(cached)[1:]
    if cached.cache_parameters()["maxsize"] is None:
        return [each for pair in list(members[0].items()) for each in pair]
    # Each entry is its key, its result and its own type.
    return [each for place, each in enumerate(members[: 3 * cached.cache_info().currsize]) if place % 3 < 2]


class Definitions:
    """The script's classes and functions, as they are for one job.

    A slot has one copy of each class for all the steps of a driver, so that one step's values are
    instances for the next. Loading a step overwrites that copy's attributes, so each step keeps its own.
    `attributes` names those that each class had in the client.
    """

    def __init__(
        self, classes: Classes, attributes: Sequence[tuple[type, list[str]]], functions: Sequence[Any]
    ) -> None:
        self._named = {place: kind for place, kind in classes.items() if place[0] != LOCAL}
        for kind, names in attributes:
            _keep_only(kind, names)
        self._attributes = [(kind, attributes_of(kind)) for kind, _ in attributes]
        local_classes.protect({kind for kind, _ in attributes}.difference(self._named.values()))
        self.everything = [*(kind for kind, _ in attributes), *functions]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self.install()
        try:
            yield
        finally:
            self._attributes = [(kind, attributes_of(kind)) for kind, _ in self._attributes]

    def install(self) -> None:
        # With a name, a class's instances can go through the plain pickler, which is the fast one.
        for (module, name), kind in self._named.items():
            setattr(sys.modules.setdefault(module, ModuleType(module)), name, kind)
        for kind, attributes in self._attributes:
            _keep_only(kind, attributes)
            for name, value in attributes.items():
                if name not in vars(kind) or vars(kind)[name] is not value:
                    type.__setattr__(kind, name, value)


def _keep_only(kind: type, names: Collection[str]) -> None:
    for name in attributes_of(kind).keys() - names:
        type.__delattr__(kind, name)
