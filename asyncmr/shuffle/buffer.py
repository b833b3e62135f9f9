"""Blocks held in memory until they are joined into one, with a count of the memory that this needs."""

import pyarrow as pa

from asyncmr.shuffle.block import Block

# Joining columns of different types copies them several times, where joining like ones copies them once.
MIXING_FACTOR = 3
# A small block's Python and Arrow objects weigh more than its rows.
_BLOCK_OVERHEAD_BYTES = 2048
# Arrow's allocator keeps freed memory for reuse, but is slow to reuse it for blocks of another size. After
# a buffer larger than this and than half the budget, we make it return that memory to the system.
_RELEASE_BYTES = 24 * 2**20


class Buffer:
    def __init__(self, budget_bytes: int) -> None:
        self._release_bytes = max(_RELEASE_BYTES, budget_bytes // 2)
        self._blocks: list[Block] = []
        self._unmixed_bytes = 0
        self._is_mixed = self._was_large = False
        self.rows = 0

    @property
    def footprint_bytes(self) -> int:
        return self._unmixed_bytes * (MIXING_FACTOR if self._is_mixed else 1)

    def footprint_with(self, block: Block) -> int:
        """What `footprint_bytes` would be after adding the block."""
        unmixed_bytes = self._unmixed_bytes + block.footprint_bytes + _BLOCK_OVERHEAD_BYTES
        return unmixed_bytes * (MIXING_FACTOR if self._is_mixed_with(block) else 1)

    def add(self, block: Block) -> None:
        self._is_mixed = self._is_mixed_with(block)
        self._unmixed_bytes += block.footprint_bytes + _BLOCK_OVERHEAD_BYTES
        self._blocks.append(block)
        self.rows += len(block)

    def take(self) -> Block:
        """All the rows, which leaves the buffer empty."""
        self._was_large = self.footprint_bytes > self._release_bytes
        whole = Block.concat(self._blocks)
        self._blocks, self._unmixed_bytes, self._is_mixed, self.rows = [], 0, False, 0
        self.release()
        return whole

    def release(self) -> None:
        """Give freed memory back to the system. Call it when done with what was taken."""
        if self._was_large:
            pa.default_memory_pool().release_unused()

    def _is_mixed_with(self, block: Block) -> bool:
        """Whether the blocks, with this one, would differ in their column types."""
        return self._is_mixed or (bool(self._blocks) and self._blocks[0].types != block.types)
