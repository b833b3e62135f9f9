"""A block: some keys with their values, the unit that moves through the shuffle."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.text import Numbers
from asyncmr.shuffle import keys
from asyncmr.shuffle.ordering import sort_order

# The temporary memory that sorting or hashing needs for each row.
_WORKING_BYTES = 64
# Arrow's offsets have 32 bits, so no column may come near 2 GB, whatever the budget.
MAX_FOOTPRINT_BYTES = 2**30
# A row with a value above this size travels alone, and is never copied along with others.
LARGE_VALUE_BYTES = 4 * 2**20
# A block of three columns has either `ranks` or `large_value_ids`. No column of ranks has this type, so the
# type tells which.
LARGE_VALUE_ID_TYPE = pa.int32()

_SAME_AS_KEYS = pa.struct([("key", pa.null())])


def same_as_keys(rows: int) -> pa.Array:
    """A column that takes no room and means "each value is the same as its key".

    A sort of plain lines yields such pairs, and this halves what it shuffles. Only for native keys (see
    `keys`).
    """
    return pa.StructArray.from_arrays([pa.nulls(rows)], ["key"])


def _take_same_as_keys(rows: Numbers) -> pa.Array:
    return same_as_keys(len(rows))


@dataclass(frozen=True, slots=True)
class Block:
    """Columns of equal length, with one row for each pair.

    - `ranks`: in a secondary sort, what each value is sorted by within its key. It has the form of a column
      of keys.
    - `large_value_ids`: only inside an `ExternalSort`. For a row whose value waits on disk, the number by
      which `LargeValues` finds it; 0 for other rows.
    """

    keys: pa.Array
    values: pa.Array
    ranks: pa.Array | None = None
    large_value_ids: pa.Array | None = None

    @staticmethod
    def of(given: Sequence[pa.Array]) -> Block:
        """The inverse of the property `columns`."""
        if len(given) == 3 and given[2].type == LARGE_VALUE_ID_TYPE:
            return Block(given[0], given[1], large_value_ids=given[2])
        return Block(*given)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> Block:
        return Block.of([column[rows] for column in self.columns])

    @property
    def columns(self) -> list[pa.Array]:
        return [
            column
            for column in (self.keys, self.values, self.ranks, self.large_value_ids)
            if column is not None
        ]

    @property
    def types(self) -> tuple[pa.DataType, ...]:
        return tuple(column.type for column in self.columns)

    @property
    def is_large_row(self) -> bool:
        return len(self) == 1 and columns.size_bytes(self.values) > LARGE_VALUE_BYTES

    @property
    def size_bytes(self) -> int:
        return sum(map(columns.size_bytes, self.columns))

    @property
    def footprint_bytes(self) -> int:
        """What the block takes from the budget: itself, its copy in a joined block, and working space."""
        sorted_ranks_bytes = 0 if self.ranks is None else columns.size_bytes(self.ranks)
        return 2 * self.size_bytes + sorted_ranks_bytes + _WORKING_BYTES * len(self)

    def with_values(self) -> Block:
        """The block with its real values, if it holds only a placeholder for them."""
        return replace(self, values=self.keys) if self.values.type == _SAME_AS_KEYS else self

    @staticmethod
    def concat(blocks: Sequence[Block]) -> Block:
        if len({block.types[:2] for block in blocks}) > 1:
            blocks = [block.with_values() for block in blocks]
        return Block(
            keys.concat([block.keys for block in blocks]),
            columns.concat([block.values for block in blocks]),
            None if blocks[0].ranks is None else keys.concat([block.ranks for block in blocks]),
            _joined_large_value_ids(blocks),
        )

    def take(self, rows: Numbers) -> Block:
        return self.taker()(rows)

    def taker(self) -> Callable[[Numbers], Block]:
        """A function that does `take`. It inspects the columns once, so it is quicker over many calls."""
        takers = [
            _take_same_as_keys if column.type == _SAME_AS_KEYS else columns.taker(column)
            for column in self.columns
        ]
        return lambda rows: Block.of([take(rows) for take in takers])

    def pieces(self, limit_bytes: int, order: Numbers | None = None) -> Iterator[Block]:
        """The block in smaller ones, its rows in `order` if that is given."""
        cuts = columns.cuts(self.columns, limit_bytes, len(self), order)
        if order is None:
            return (self[start:end] for start, end in cuts)
        take = self.taker()
        return (take(order[start:end]) for start, end in cuts)

    def sorted(self, limit_bytes: int) -> Iterator[Block]:
        """The rows in blocks of up to `limit_bytes`, ordered by key, then by rank, then as they were added.

        Equal keys can look different, as `1` and `1.0` do. The first row of each key has the form that was
        added first, even if its rank moves another row to the front.
        """
        order = sort_order(keys.comparable(self.keys))
        if self.ranks is None:
            return self.pieces(limit_bytes, order)
        starts = keys.group_starts(self.keys.take(order))
        groups = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
        ranked = order[sort_order(keys.comparable(self.ranks).take(order), within=groups)]
        if keys.is_native(self.keys):
            return self.pieces(limit_bytes, ranked)
        firsts = np.empty_like(order)
        firsts[order] = order[starts][groups]
        return replace(self, keys=self.keys.take(firsts)).pieces(limit_bytes, ranked)

    def position(self, row: int) -> tuple[bytes, bytes]:
        """A row's encoded key and rank, which can be compared with those of a row in any other block."""
        rank = b"" if self.ranks is None else keys.encoded_at(self.ranks, row)
        return keys.encoded_at(self.keys, row), rank


def _joined_large_value_ids(blocks: Sequence[Block]) -> pa.Array | None:
    if all(block.large_value_ids is None for block in blocks):
        return None
    numbers = [
        np.zeros(len(block), np.int32) if block.large_value_ids is None else block.large_value_ids
        for block in blocks
    ]
    return pa.array(np.concatenate(numbers))
