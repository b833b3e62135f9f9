"""Cuts a stream of blocks into pieces that depend only on its rows, not on the blocks that they came in.

The cuts decide which values are combined first, and so how sums of floats are rounded. A retry may map
records one at a time, to find a bad one, and must still write the same bytes as an attempt that did not.
"""

from collections.abc import Iterator

from asyncmr.shuffle.block import Block

_MAX_ROWS = 2**15
# A small block's Python and Arrow objects weigh more than its rows.
_MAX_WAITING_BLOCKS = 64


class BlockResizer:
    """A piece has the most rows that fit the limit, rounded down to a power of two.

    It also ends where the columns change their types, so that one odd row does not make all the later
    pieces mixed.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._waiting: list[Block] = []
        self._rows = self._bytes = 0

    def add(self, block: Block) -> Iterator[Block]:
        """Take a block, and yield the pieces that are now complete."""
        if self._waiting and self._waiting[0].types != block.types:
            yield from self.rest()
        self._waiting.append(block)
        self._rows, self._bytes = self._rows + len(block), self._bytes + block.size_bytes
        if self._rows < _MAX_ROWS and self._bytes <= self._limit_bytes:
            if len(self._waiting) > _MAX_WAITING_BLOCKS:
                self._waiting = [Block.concat(self._waiting)]
            return
        left, self._waiting = Block.concat(self._waiting), []
        while self._rows >= _MAX_ROWS or self._bytes > self._limit_bytes:
            rows = min(_MAX_ROWS, 1 << self._rows.bit_length() - 1)
            while (size_bytes := (piece := left[:rows]).size_bytes) > self._limit_bytes and rows > 1:
                rows //= 2
            left, self._rows, self._bytes = left[rows:], self._rows - rows, self._bytes - size_bytes
            if not self._rows:
                self._bytes = 0
            yield piece
        if self._rows:
            self._waiting.append(left)

    def rest(self) -> Iterator[Block]:
        """The rows that are still waiting, as a last piece."""
        waiting, self._waiting, self._rows, self._bytes = self._waiting, [], 0, 0
        if waiting:
            yield Block.concat(waiting)
