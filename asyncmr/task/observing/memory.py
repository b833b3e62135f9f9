"""Finds where a task keeps something: a global, an attribute, a container, a cache or a `per_slot` value.

A `Snapshot` lists what each object that the task's code can reach refers to. Two of them show what changed.
"""

import functools
import gc
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from operator import is_
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from asyncmr.process.inherited.definitions import attributes_of, cached_results
from asyncmr.task.observing.callers import Owner, owner_of

_CACHED_FUNCTION = type(functools.cache(len))
_NUMBERS = frozenset([int, float])
_ATOMS = _NUMBERS | {str, bytes, bool, type(None), CodeType, FrameType}
# These lead to the whole process, and hold nobody's data.
_MACHINERY = (
    "logging",
    "asyncio",
    "uvloop",
    "threading",
    "_thread",
    "concurrent",
    "weakref",
    "_io",
    "typing",
)
_MAX_OBJECTS, _MAX_COMPARED_MEMBERS = 10_000, 100_000
_UNSET = object()


class Snapshot:
    """`slot_values` are the `per_slot` values of the `job`.

    held     by each holder's key, what it refers to. A global is a holder, whose key has its name
    codes    all the user's code that was met
    caches   the key of each function under `functools.cache`, by its code, or by None if it has none
    is_whole whether it has met all that can be reached, which it stops short of in a large heap
    """

    def __init__(self, roots: Iterable[object], slot_values: Mapping[object, object], job: str) -> None:
        self.held: dict[Hashable, list[Any]] = {}
        self.codes: set[CodeType] = set()
        self.caches: dict[CodeType | None, list[Hashable]] = {}
        self._values = {id(key): value for key, value in list(slot_values.items())}
        self._job, self._lengths = job, dict[Hashable, int]()
        self._met: dict[int, object] = {}  # It keeps them alive, so that their ids stay theirs.
        self._pending, self.is_whole = list(roots), True
        for each in self._pending:
            if type(each) not in _ATOMS and id(each) not in self._met:
                if len(self._met) == _MAX_OBJECTS:
                    break
                self._met[id(each)] = each
                self._visit(each)
        self.is_whole &= len(self._met) < _MAX_OBJECTS

    def changes_since(self, before: Snapshot) -> Iterator[tuple[Hashable, bool]]:
        """The key of each holder that differs, and whether only numbers in it do, as in a counter."""
        for key, now in self.held.items():
            if (then := before.held.get(key)) is None:
                continue
            if len(now) != len(then) or self._lengths.get(key) != before._lengths.get(key):
                yield key, False
            elif not all(map(is_, now, then)):
                pairs = (pair for pair in zip(now, then, strict=True) if pair[0] is not pair[1])
                yield key, all(type(new) in _NUMBERS and type(old) in _NUMBERS for new, old in pairs)
            else:
                continue
            if type(key) is tuple and key[1:] == (self._job, "value") and id(now[0]) in self.held:
                yield id(now[0]), False  # A later job may take the instance over: see `task.lasting`.

    def _hold(self, key: Hashable, members: list[Any]) -> None:
        self.held[key] = members
        self._pending += filter(gc.is_tracked, members)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        home = str(kind.__module__).partition(".")[0]
        if kind is FunctionType:
            self._visit_function(value)
        elif kind is _CACHED_FUNCTION:
            self._visit_cache(value)
        elif issubclass(kind, ModuleType):
            if is_users(value):
                for name in [name for name in list(vars(value)) if not name.startswith("__")]:
                    self._hold((id(vars(value)), name), [vars(value).get(name)])
                self._hold(id(value), [vars(value)[name] for name in list(vars(value)) if name[:2] != "__"])
        elif issubclass(kind, type):
            if is_users(sys.modules.get(value.__module__), value.__module__):
                self._hold(id(value), [*attributes_of(value).values(), *value.__bases__])
        elif home == "asyncmr":
            self._pending += gc.get_referents(value)
            if hasattr(kind, "_build"):  # An `mr.per_slot` value.
                self._hold((id(value), self._job, "value"), [self._values.get(id(value), _UNSET)])
        elif kind in (dict, list, set, tuple, frozenset) and len(value) > _MAX_COMPARED_MEMBERS:
            self.held[id(value)], self._lengths[id(value)] = [], len(value)
            self.is_whole = False
        elif issubclass(kind, threading.local):
            self._hold(id(value), list(vars(value).values()))
        elif home not in _MACHINERY:
            self._hold(id(value), gc.get_referents(value))

    def _visit_function(self, function: FunctionType) -> None:
        self._pending += function.__closure__ or ()
        if owner_of(function.__code__.co_filename)[0] is not Owner.USER:
            self._pending.append(vars(function).get("__wrapped__"))
            return
        self._pending += (function.__defaults__, function.__kwdefaults__, vars(function))
        namespace, codes = function.__globals__, [function.__code__]
        for code in codes:
            codes += (each for each in code.co_consts if type(each) is CodeType)
        self.codes.update(codes)
        package = namespace.get("__package__")
        names = {name for code in codes for name in code.co_names}
        for name in list(namespace) if "globals" in names else ():
            names.add(name if not name.startswith("__") else "")
        for name in names - {"__builtins__"}:
            if (id(namespace), name) not in self.held:
                self._hold((id(namespace), name), [namespace.get(name, _UNSET)])
            self._pending += (
                sys.modules.get(name),
                sys.modules.get(f"{package}.{name}"),
            )  # It may import one.

    def _visit_cache(self, cached: Any) -> None:
        """Text and numbers in it are left out, or a cache of stems would make each read look kept."""
        function = cached.__wrapped__
        while type(function) is functools.partial:
            function = function.func
        self.caches.setdefault(getattr(function, "__code__", None), []).append(id(cached))
        results = cached_results(cached) if cached.cache_info().currsize <= _MAX_COMPARED_MEMBERS else []
        # A cache with a limit reorders its results as they are used.
        holders = sorted(
            (each for each in results if type(each) not in _ATOMS and type(each) is not tuple), key=id
        )
        self._hold(id(cached), [cached.__wrapped__, *holders])


def is_users(module: object, name: str = "") -> bool:
    """A script has no module in a slot, or an empty one."""
    namespace = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    if isinstance(file := namespace.get("__file__"), str):
        return owner_of(file)[0] is Owner.USER
    name = str(namespace.get("__name__", name))
    if name == "__main__" or name.partition(".")[0] not in sys.stdlib_module_names:
        return "__path__" in namespace or "." not in name
    return False


def users_modules() -> list[ModuleType]:
    return [module for module in list(sys.modules.values()) if is_users(module)]


def users_classes() -> list[type]:
    """A record may be an instance of any of them, and its methods may use what was kept."""
    members = (each for module in users_modules() for each in list(getattr(module, "__dict__", {}).values()))
    return [each for each in members if issubclass(type(each), type)]
