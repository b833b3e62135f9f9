"""A sequence of values that only grows, may be larger than memory, and can be read many times."""

import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from operator import length_hint
from sys import getsizeof
from tempfile import TemporaryFile
from types import NoneType
from typing import Any

from asyncmr.columns.pickles import snapshot
from asyncmr.errors import ContractError
from asyncmr.process.inherited import local_classes
from asyncmr.task.context import running_attempt

MEMORY_BYTES = 256 * 1024
_OBJECT_BYTES = 64
UNCHANGING = frozenset([NoneType, bool, int, float, str, bytes, Decimal, date, datetime, time, timedelta])


def is_unchanging(value: Any) -> bool:
    return all(map(is_unchanging, value)) if type(value) is tuple else type(value) in UNCHANGING


@dataclass(frozen=True, slots=True)
class Pickled:
    data: bytes

    def __call__(self) -> Any:
        return local_classes.loader()(self.data)


def copier(value: Any) -> Callable[[], Any]:
    """A function that gives a copy of the value as it is now, however the value changes later.

    A value that cannot be pickled is not copied.
    """
    if type(value) is dict and UNCHANGING.issuperset(map(type, value.values())):
        return value.copy().copy
    if not is_unchanging(value):
        with suppress(ContractError):
            return Pickled(snapshot(value))
    return lambda: value


def gathered(values: Iterable[Any]) -> Iterable[Any]:
    """All the values, each as it was when it came. A few small ones that cannot change need no pickling."""
    values, held, size_bytes = iter(values), [], 0
    for value in values:
        held.append(value)
        if type(value) is str:
            size_bytes += len(value) + _OBJECT_BYTES
        elif type(value) in UNCHANGING:
            size_bytes += getsizeof(value)
        elif type(value) is tuple and UNCHANGING.issuperset(map(type, value)):
            size_bytes += sum(map(length_hint, value)) + _OBJECT_BYTES * (len(value) + 1)
        else:
            return Spool(chain(held, values))
        if size_bytes > MEMORY_BYTES:
            return Spool(chain(held, values))
    return held


class Spool:
    """Each value is kept as it was when it was added."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._file: Any = None
        self._file_bytes = 0
        for value in values:
            self.append(value)

    def __bool__(self) -> bool:
        return bool(self._held or self._file)

    @property
    def peak_bytes(self) -> int:
        """About the most memory that it has taken."""
        return MEMORY_BYTES if self._file else self._held_bytes

    def append(self, value: Any) -> None:
        data = snapshot(value)
        if len(data) > MEMORY_BYTES:
            self._overflow(large=data)
            return
        self._held.append(data)
        self._held_bytes += len(data) + _OBJECT_BYTES
        if self._held_bytes > MEMORY_BYTES:
            self._overflow()

    def __iter__(self) -> Iterator[Any]:
        offset, loads = 0, local_classes.loader()
        while offset < self._file_bytes:
            self._file.seek(offset)
            held, large_bytes = pickle.load(self._file)
            offset = self._file.tell() + large_bytes
            for data in held:
                yield loads(data)
            if large_bytes:
                self._file.seek(offset - large_bytes)
                yield loads(self._file.read(large_bytes))
        for data in self._held:  # Not with `map`, which a StopIteration from a value would end in silence.
            yield loads(data)

    def _overflow(self, large: bytes = b"") -> None:
        """A large value follows the others as it is, so that its pickle is not kept while it is in use."""
        if self._file is None:
            scratch = os.path.dirname(attempt.folder) if (attempt := running_attempt()) else None
            self._file = TemporaryFile(dir=scratch)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(self._file_bytes)  # It may have been read since.
        pickle.dump((self._held, len(large)), self._file)
        self._file.write(large)
        self._file_bytes = self._file.tell()
        self._held, self._held_bytes = [], 0
