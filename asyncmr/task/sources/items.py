"""Reads the records of `mr.items`, which are in no file: each split brings its own, as its `detail`.

Its `start` and `end` count records, from 1.
"""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from typing import Any, NoReturn

from asyncmr import columns
from asyncmr.columns import frames
from asyncmr.formats.base import ChunkReader, Split

_CHUNK_BYTES = 32 * 1024
# Each `load` copies the whole buffer, so a small one is faster.
_BUFFER_BYTES = 1024


def definition(number: int) -> NoReturn:
    """In the pickle of a record, a call of this stands for one of `PickledItems.definitions`."""
    raise AssertionError("only PickledItems can load this pickle")


class _Items(ChunkReader):
    def position(self, split: Split, index: int) -> str:
        return f"record {split.start + index}"


@dataclass(frozen=True)
class PickledItems(_Items):
    """A split is a run of pickles, one for each record.

    The classes and functions that those name are the `definitions`. They travel with the job's code, and so
    reach a worker in the same way as those that the job's functions use.
    """

    definitions: Sequence[object]

    def for_fingerprint(self) -> object:
        """Unlike a reader's other functions, these are in the records."""
        return list(self.definitions)

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        unpickler = _Unpickler(BufferedReader(BytesIO(split.detail), _BUFFER_BYTES), self.definitions)
        load, count = unpickler.load, split.end - split.start
        step = max(1, count * _CHUNK_BYTES // len(split.detail))
        for start in range(0, count, step):
            yield [load() for _ in range(min(step, count - start))]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, definitions: Sequence[object]) -> None:
        super().__init__(file)
        self._definitions = definitions

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._definitions.__getitem__ if found is definition else found


@dataclass(frozen=True)
class ColumnItems(_Items):
    """A split is one column, which holds some rows of a table."""

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        return map(columns.to_python, columns.small_pieces(frames.loads(split.detail)[0]))
