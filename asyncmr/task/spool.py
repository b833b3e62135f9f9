"""A sequence of values that is written once, may be larger than memory, and can be read many times."""

import os
import pickle
import weakref
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import Any

from asyncmr.columns.pickles import snapshot
from asyncmr.process.inherited import local_classes
from asyncmr.task.context import running_attempt

MEMORY_BYTES = 256 * 1024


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
        self._held_bytes += len(data) + 64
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
        pickle.dump((self._held, len(large)), self._file)
        self._file.write(large)
        self._file_bytes = self._file.tell()
        self._held, self._held_bytes = [], 0
