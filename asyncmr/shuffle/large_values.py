"""Keeps very large values out of a sort, which would copy each several times and hold one for every run.

The value is written to a file, and its row is sorted with None and an id in its place. It is read back only
when something asks for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.shuffle import spill
from asyncmr.shuffle.block import LARGE_VALUE_ID_TYPE, Block
from asyncmr.wire.execution import Segment


@dataclass(frozen=True, slots=True)
class RowWithValueOnDisk(Block):
    """One row, whose value is on disk until `with_values` is called."""

    segment: Segment = field(kw_only=True)

    def with_values(self) -> Block:
        (stored,) = spill.read([self.segment])
        return Block(self.keys, stored.values, self.ranks)


class LargeValues:
    def __init__(self, path: str) -> None:
        self._path = path
        self._segments: list[Segment] = []

    def set_aside(self, row: Block) -> Block:
        """Write a single row's value to disk, and return the row with an id in its place.

        The rest of the row is copied, or it would keep alive the buffer that it shares with the value.
        """
        self._segments += spill.append(self._path, [Block(pa.nulls(1), row.values)])
        number = pa.array([len(self._segments)], LARGE_VALUE_ID_TYPE)
        return Block(row.keys, pa.nulls(1), row.ranks, number).take(np.zeros(1, np.int64))

    def restored(self, block: Block) -> Iterator[Block]:
        """Cut a sorted block so that each row with a large value comes alone, as a `RowWithValueOnDisk`."""
        if block.large_value_ids is None:
            yield block
            return
        numbers, start = block.large_value_ids.to_numpy(), 0
        block = replace(block, large_value_ids=None)
        for row in np.flatnonzero(numbers).tolist():
            if start < row:
                yield _without_placeholders(block[start:row])
            stub, start = block[row : row + 1], row + 1
            yield RowWithValueOnDisk(
                stub.keys, pa.nulls(1), stub.ranks, segment=self._segments[numbers[row] - 1]
            )
        if start < len(block):
            yield _without_placeholders(block[start:])

    def close(self) -> None:
        if self._segments:
            Path(self._path).unlink(missing_ok=True)


def _without_placeholders(block: Block) -> Block:
    """Give a column back its own type, which the None in place of a large value had made a mixed one."""
    parts = [part for _, part in columns.mixed.parts_of(block.values)]
    return replace(block, values=parts[0]) if len(parts) == 1 else block
