"""Sorts a partition by its keys' hashes, and then by the keys.

A partition is a range of hashes (see `partition.by_hash`). So partitions in this order, end to end, are the
same sequence however many there are. The sort is the usual one: each key's hash is put before its encoding
while it is sorted.
"""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import from_rows, joined
from asyncmr.shuffle import keys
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
