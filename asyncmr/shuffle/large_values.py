"""Keeps large values out of a sort, which would copy each several times and hold one for every run.

Such a value waits in a file while its row is sorted with a number in its place, and is read back only
when something asks for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.shuffle import spill
from asyncmr.shuffle.block import PARKING_TYPE, Block
from asyncmr.wire.execution import Segment


@dataclass(frozen=True, slots=True)
class ParkedRow(Block):
    """One row, whose value is on disk until `with_values` is called."""

    segment: Segment = field(kw_only=True)

    def with_values(self) -> Block:
        (stored,) = spill.read([self.segment])
        return Block(self.keys, stored.values, self.ranks)


class LargeValues:
    def __init__(self, path: str) -> None:
        self._path = path
        self._segments: list[Segment] = []

    def park(self, row: Block) -> Block:
        """The row without its value. What is left is copied, or it would keep the value's buffer alive."""
        self._segments += spill.append(self._path, [Block(pa.nulls(1), row.values)])
        number = pa.array([len(self._segments)], PARKING_TYPE)
        return Block(row.keys, pa.nulls(1), row.ranks, number).take(np.zeros(1, np.int64))

    def rejoined(self, block: Block) -> Iterator[Block]:
        """The block's rows in their order, each one that was parked as a `ParkedRow`."""
        if block.parking is None:
            yield block
            return
        numbers, start = block.parking.to_numpy(), 0
        block = replace(block, parking=None)
        for row in np.flatnonzero(numbers).tolist():
            if start < row:
                yield _without_placeholders(block[start:row])
            stub, start = block[row : row + 1], row + 1
            yield ParkedRow(stub.keys, pa.nulls(1), stub.ranks, segment=self._segments[numbers[row] - 1])
        if start < len(block):
            yield _without_placeholders(block[start:])

    def close(self) -> None:
        if self._segments:
            Path(self._path).unlink(missing_ok=True)


def _without_placeholders(block: Block) -> Block:
    """The None that stood for a parked value has made the column a mixed one."""
    parts = [part for _, part in columns.mixed.parts_of(block.values)]
    return replace(block, values=parts[0]) if len(parts) == 1 else block
