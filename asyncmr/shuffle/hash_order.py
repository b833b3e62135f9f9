"""Sorts a partition by its keys' hashes, and then by the keys.

A partition is a range of hashes (see `partition.by_hash`). So partitions in this order, end to end, are the
same sequence however many there are. The sort is the usual one: each key's hash is put before its encoding
while it is sorted.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import from_rows, joined
from asyncmr.shuffle import keys, partition
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.hashing import hashes_of

_HASH_BYTES = 8


def sort_keys(column: pa.Array) -> pa.Array:
    """For a column of keys, bytes that compare in hash order."""
    return joined([from_rows(hashes_of(column).astype(">u8")), keys.encoded(column)])


def with_hashes(block: Block) -> Block:
    column = keys.with_encoding(sort_keys(block.keys), keys.to_column(block.keys))
    return replace(block.with_values(), keys=column)


def without_hashes(block: Block) -> Block:
    """The inverse of `with_hashes`."""
    column = keys.to_column(block.keys)
    if not keys.is_native_type(column):
        order = pc.binary_replace_slice(keys.comparable(block.keys), 0, _HASH_BYTES, b"")
        column = keys.with_encoding(order, column)
    return replace(block, keys=column)


class OrderCheck:
    """Tells whether columns of keys, end to end, are in hash order and belong to the partition `number`."""

    def __init__(self, number: int, partitions: int) -> None:
        self._number, self._partitioner = number, partition.by_hash(partitions)
        self._last = b""

    def goes_on_with(self, column: pa.Array) -> bool:
        order = sort_keys(column)
        last, self._last = self._last, order[-1].as_py()
        if order[0].as_py() < last or pc.less(order[1:], order[:-1]).true_count:
            return False
        return bool((self._partitioner(column.take([0, len(column) - 1])) == self._number).all())
