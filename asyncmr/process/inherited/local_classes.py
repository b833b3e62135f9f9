"""Unpickles values without harm to a class that was defined inside a function.

Such a class has no name to be found by, so each of its instances is pickled with a copy of it. Where the
class is already known, cloudpickle writes the copy over it, and so undoes whatever was set on it since.
"""

import pickle
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Any
from weakref import WeakSet

_protected: WeakSet[type] = WeakSet()


def protect(kinds: Iterable[type]) -> None:
    _protected.update(kinds)


def loader() -> Callable[[Any], Any]:
    """`pickle.loads`, or a slower function in its place if there is a class to protect."""
    return (lambda data: _LocalClassUnpickler(BytesIO(data)).load()) if _protected else pickle.loads


class _LocalClassUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if kind in _protected else found(kind, state)
        return found
