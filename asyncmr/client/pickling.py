"""Pickles a program, and notes what the pickle leans on.

A script is a module that workers should not have to import, since that would run its top level
again: `__main__`, the job file, or a module whose import is running this very job. What a script
defines travels by value, with the globals that it uses as those are now.
"""

import functools
import linecache
import marshal
import pickle
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, NewType, TypeAliasType

import cloudpickle
from cloudpickle.cloudpickle import _should_pickle_by_reference

from asyncmr.client import deferred
from asyncmr.client.local_modules import imports_of
from asyncmr.process import inherited
from asyncmr.process.inherited import local_classes
from asyncmr.process.inherited.definitions import LOCAL, Classes, attributes_of
from asyncmr.process.inherited.module_generators import Route, generator_at
from asyncmr.process.inherited.randomness import is_generator, shared_generators
from asyncmr.task.context import PerSlot

_CACHED_FUNCTION = type(functools.cache(len))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that sends what the `scripts` define by value, and notes what it meets.

    Workers do import the scripts in `imported`. `by_name` has, by their ids, the objects that a worker takes
    from a module instead of from the pickle.

    It notes the `modules` that the pickle needs, the `classes` that go by value and the `attributes` of each,
    the `functions` that go by value and their `sources`, the random `generators`, and the `factories` of
    `mr.per_slot`.
    """

    def __init__(
        self,
        file: Any,
        scripts: Collection[str],
        imported: Collection[str],
        by_name: Mapping[int, Route],
    ) -> None:
        super().__init__(file)
        self._scripts, self._imported, self._by_name = scripts, imported, by_name
        self._aliases: set[int] = set()
        self.modules: set[str] = set()
        self.classes: Classes = {}
        self.attributes: list[tuple[type, list[str]]] = []
        self.functions: list[FunctionType] = []
        self.sources: dict[str, list[str]] = {}
        self.generators: list[Any] = []
        self.factories: list[object] = []

    def write(self, value: object) -> None:
        with ExitStack() as by_value:
            for name in set(self._scripts) - {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                by_value.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            self.dump(value)

    @staticmethod
    def is_class_by_value(value: Any, reduced: Any) -> bool:
        """Only such a class is reduced to something with a state."""
        return issubclass(type(value), type) and reduced is not NotImplemented and len(reduced) > 2

    def reducer_override(self, value: Any) -> Any:
        if route := self._by_name.get(id(value)):
            self.modules.add(str(route[0]))
            if is_generator(value) and route not in shared_generators():
                return generator_at, (route, pickle.dumps(value))
            return inherited.imported_global, route
        if is_generator(value):
            self.generators.append(value)
        elif issubclass(type(value), PerSlot):
            self.factories.append(value)
        if undefined := deferred.reduce_undefined(value):
            return undefined
        if isinstance(value, CodeType):
            return self._reduce_code(value)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            if value.__name__ in self._scripts:
                return import_module, (value.__name__,)
        elif isinstance(home := getattr(value, "__module__", None), str):
            if home not in self._scripts:
                self.modules.add(home)
            elif (reduced := self._reduce_from_script(value, home)) is not None:
                return reduced
        if isinstance(value, _CACHED_FUNCTION) and (
            value.__module__ in self._scripts or "<locals>" in getattr(value, "__qualname__", "")
        ):
            return inherited.with_cache, (value.__wrapped__, value.cache_parameters())
        if issubclass(type(value), type | FunctionType) and not _should_pickle_by_reference(value):
            deferred.evaluate(value)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            self.modules.update(imports_of(value.__code__, value.__globals__.get("__package__") or ""))
            self.functions.append(value)
            if value.__module__ in self._scripts:
                self.sources[value.__code__.co_filename] = linecache.getlines(value.__code__.co_filename)
        elif self.is_class_by_value(value, reduced):
            self.attributes.append((value, list(attributes_of(value))))
            if self.classes.get((value.__module__, value.__name__)) is not value:
                # The step's own comes first, ahead of an earlier step's class from the same function.
                self.classes.setdefault((LOCAL, f"{value.__module__}.{value.__qualname__}"), value)
                local_classes.protect([value])
        return reduced

    def _reduce_code(self, code: CodeType) -> Any:
        """cloudpickle would drop the file's name, which tracebacks need."""
        return marshal.loads, (marshal.dumps(code),)

    def _reduce_from_script(self, value: Any, home: str) -> Any:
        """None leaves it to cloudpickle, which would look for some of these by name."""
        if isinstance(value, NewType):
            return NewType, (value.__name__, value.__supertype__)
        if isinstance(value, TypeAliasType):
            meaning = (
                Any if id(value) in self._aliases else deferred.meaning_of(value)
            )  # It may mention itself.
            self._aliases.add(id(value))
            return inherited.type_alias, (value.__name__, meaning, value.__type_params__)
        if isinstance(value, (FunctionType, _CACHED_FUNCTION)) or not _is_top_level(value, home):
            return None
        if not isinstance(value, type):
            if isinstance(value.__reduce_ex__(self.proto), str):
                self.modules.add(home)
        elif home in self._imported:
            return NotImplemented  # By name, or a worker would have two classes where there is one.
        else:
            self.classes[home, value.__name__] = value
        return None


def _is_top_level(value: Any, home: str) -> bool:
    name = getattr(value, "__name__", None)
    return isinstance(name, str) and getattr(sys.modules[home], name, None) is value
