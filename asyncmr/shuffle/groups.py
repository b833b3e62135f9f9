"""Turns sorted blocks into the `(key, values)` that a Python reduce function or combiner is called with."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

import numpy as np

from asyncmr import columns
from asyncmr.columns.text import Numbers
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block

_LARGEST_GROUPS = 3


@dataclass(frozen=True, slots=True)
class GroupedBlock:
    """A block, and the rows at which a new key begins.

    Rows before the first start continue the last key of the previous block.
    """

    rows: Block
    starts: Numbers

    @property
    def block(self) -> Block:
        """The rows with their real values.

        A large value is read from disk at each call, and not kept here.
        """
        return self.rows.with_values()


class GroupFinder:
    """Finds where each key begins in sorted blocks, and keeps statistics for the job's status.

    `groups` counts the distinct keys so far, and `rows` the values.
    """

    def __init__(self) -> None:
        self.groups = 0
        self.rows = 0
        # A min-heap of (values, -serial number, key). The serial number breaks ties without comparing keys.
        self._largest: list[tuple[int, int, Any]] = []
        # The last key seen may go on in the next block, so it is not in the heap yet.
        self._last_key: Any = None
        self._last_key_rows = 0

    def group(self, blocks: Iterable[Block]) -> Iterator[GroupedBlock]:
        last = None
        for block in blocks:
            starts = keys.group_starts(block.keys)
            if keys.encoded_at(block.keys, 0) == last:
                starts = starts[1:]
            last = keys.encoded_at(block.keys, len(block) - 1)
            self._count(block, starts)
            yield GroupedBlock(block, starts)

    def largest_groups(self) -> list[tuple[Any, int]]:
        """The few keys with the most values, each with its number of values."""
        largest = [*self._largest, (self._last_key_rows, 0, self._last_key)]
        return [(key, rows) for rows, _, key in heapq.nlargest(_LARGEST_GROUPS, largest) if rows]

    def _count(self, block: Block, starts: Numbers) -> None:
        self.rows += len(block)
        self._last_key_rows += int(starts[0]) if len(starts) else len(block)
        if not len(starts):
            return
        self._offer(self._last_key_rows, self.groups + 1, self._last_key)
        sizes = np.diff(starts)
        for _ in range(min(_LARGEST_GROUPS, len(sizes))):
            place = int(sizes.argmax())
            if len(self._largest) == _LARGEST_GROUPS and sizes[place] <= self._largest[0][0]:
                break
            self._offer(int(sizes[place]), self.groups + place + 2, keys.key_at(block.keys, starts[place]))
            sizes[place] = 0
        self.groups += len(starts)
        self._last_key, self._last_key_rows = (
            keys.key_at(block.keys, starts[-1]),
            len(block) - int(starts[-1]),
        )

    def _offer(self, rows: int, serial: int, key: Any) -> None:
        push = heapq.heappush if len(self._largest) < _LARGEST_GROUPS else heapq.heappushpop
        push(self._largest, (rows, -serial, key))


class Groups:
    """Iterates over `(key, values)`. A key's values are streamed, so they need not fit in memory.

    Rows become Python objects a *chunk* of a few thousand at a time. Counting in the loop would slow it, so
    progress is read from the iterators instead, with `length_hint`: `cursor` iterates over `keys`, the keys
    of the current chunk, and `values_cursor` over the values being read. `keys_before` counts the keys of
    earlier chunks. `failure` is the error, if any, that reading a key's values has raised.
    """

    def __init__(self, blocks: Iterable[GroupedBlock]) -> None:
        self._chunks = _python_chunks(blocks)
        self._next_chunk: tuple[list[Any], list[int], list[Any]] | None = None
        self.failure: BaseException | None = None
        self._rows_before = self._rows = 0
        self._bounds = [0]  # Where in the chunk the values of each key still to come begin, and the last end.
        self.keys_before = 0
        self.keys: list[Any] = []
        self.cursor: Iterator[Any] = iter(self.keys)
        self.values_cursor: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        return chain.from_iterable(self._batches())

    def rows_done(self) -> int:
        """How many values have been handed out. Another thread may ask, and then gets about that."""
        bounds, left = self._bounds, length_hint(self.cursor)
        return self._rows_before + bounds[max(0, len(bounds) - 1 - left)] - length_hint(self.values_cursor)

    def _batches(self) -> Iterator[Iterable[tuple[Any, Iterator[Any]]]]:
        chunk = next(self._chunks, None)
        self._rows = len(chunk[2]) if chunk else 0
        while chunk is not None:
            self.keys_before += len(self.keys)
            self.keys, starts, values = chunk
            self.cursor, self._bounds, self.values_cursor = iter(self.keys), [*starts, len(values)], iter(())
            # Only a chunk's last key can go on in the next one.
            whole = map(iter, map(values.__getitem__, map(slice, starts, starts[1:]))) if starts[1:] else ()
            rest = self._values_of_last_key(iter(values[starts[-1] :]))
            del chunk, values  # Or a large value would stay in memory until the key's values end.
            yield zip(self.cursor, chain(map(self._track, whole), [chain.from_iterable(rest)]), strict=False)
            # Skip the values that the user's code left unread.
            for _ in rest:
                pass
            # If reading the values failed, the user's code may have caught the error. It must still fail
            # the task.
            if self.failure is not None:
                raise self.failure
            chunk, self._next_chunk = self._next_chunk, None

    def _track(self, values: Iterator[Any]) -> Iterator[Any]:
        self.values_cursor = values
        return values

    def _values_of_last_key(self, first_values: Iterator[Any]) -> Iterator[Iterator[Any]]:
        """The values of a chunk's last key, read on through later chunks until another key begins."""
        yield self._track(first_values)
        try:
            for chunk in self._chunks:
                _, starts, values = chunk
                self._rows_before, self._rows = self._rows_before + self._rows, len(values)
                self._bounds = [starts[0] if starts else len(values)]
                yield self._track(iter(values[: starts[0]] if starts else values))
                if starts:
                    self._next_chunk = chunk
                    return
                del chunk, values
        except Exception as error:
            self.failure = error
            raise


def _python_chunks(blocks: Iterable[GroupedBlock]) -> Iterator[tuple[list[Any], list[int], list[Any]]]:
    """For each chunk: the keys that begin in it, the index at which each begins, and all of its values."""
    for grouped in blocks:
        originals = keys.to_column(grouped.rows.keys)
        for start, end in columns.python_cuts(grouped.rows.columns):
            first, last = grouped.starts.searchsorted([start, end])
            starts = grouped.starts[first:last]
            names = columns.to_python(originals.take(starts)) if len(starts) else []
            yield names, (starts - start).tolist(), columns.to_python(grouped.block.values[start:end])
