"""A quick first step of combining, for `mr.sum`, `mr.min` and `mr.max` over integer or short text keys.

The general combiner buffers rows, sorts them by hash and folds each group. In most data a few keys make up
most rows, and it is much cheaper to fold those into a hash table as they arrive.

The table is a NumPy array, so that a whole block is looked up at once. It does not resolve collisions: the
first key that hashes to a place keeps it, and frequent keys tend to come early. Rows of any other key are
handed back to the general combiner. Keys are stored in the table itself, as one to four 64-bit words.
"""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import Numbers, is_text, offsets_and_data, words
from asyncmr.shuffle import fold
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.hashing import mix

_MAX_WORDS = 4
_MAX_BITS = 20
_LENGTH_SHIFT = np.uint64(56)


class HotKeys:
    """`name` is "sum", "min" or "max". `like` gives the column types, and `width` the words in a key."""

    def __init__(self, name: str, like: Block, width: int, budget_bytes: int) -> None:
        self._name, self._width = name, width
        self._types = like.types
        bits = max(1, min(_MAX_BITS, (budget_bytes // (8 * width + 8)).bit_length() - 1))
        self._shift = np.uint64(64 - bits)
        # A row holds a key's words and then its total. It is free while the key's last word is 0. One spare
        # row at the end receives the values of keys that are not in the table, which is cheaper than
        # filtering them out.
        self._rows = np.zeros((2**bits + 1, width + 1), np.uint64)
        self._totals = self._rows.view(like.values.to_numpy().dtype)
        self._sum_bound = 0
        self.size_bytes = self._rows.nbytes

    @staticmethod
    def for_block(name: str, block: Block, budget_bytes: int) -> HotKeys | None:
        """A new table for blocks like this one, or None if its keys or values do not suit one."""
        if not fold.is_exact(name, block.values):
            return None
        if block.keys.type == pa.int64():
            return HotKeys(name, block, 1, budget_bytes)
        if not is_text(block.keys):
            return None
        lengths = np.diff(offsets_and_data(block.keys)[0])
        widths = (width for width in range(1, _MAX_WORDS + 1) if np.mean(lengths < 8 * width) > 0.85)
        return next((HotKeys(name, block, width, budget_bytes) for width in widths), None)

    def accepts(self, block: Block) -> bool:
        """Whether `absorb` may be called with this block. Call it once for each: it also tracks overflow.

        If not, the caller must first pass on the table's `contents`, so that each key's values stay in
        order.
        """
        if block.types != self._types:
            return False
        if self._name != "sum":
            return fold.is_exact(self._name, block.values)
        self._sum_bound += fold.sum_bound(block.values)
        return self._sum_bound < 2**63

    def absorb(self, block: Block) -> Block:
        """Fold what the table can hold; returns the other rows."""
        keys, values = self._key_words(block.keys), block.values.to_numpy()
        hashes = reduce(mix, keys, np.zeros(len(values), np.uint64))
        places = (hashes >> self._shift).view(np.int64)
        stored, fits, width = self._rows.take(places, axis=0), keys[-1] != 0, self._width
        at_free_place = np.flatnonzero((stored[:, width - 1] == 0) & fits)
        if len(at_free_place):
            # Of several rows that want a free place, the first takes it.
            new = at_free_place[np.unique(places[at_free_place], return_index=True)[1]]
            self._rows[places[new], :width] = np.stack([word[new] for word in keys], axis=1)
            # Adding to -0.0 changes no number, not even -0.0.
            self._totals[places[new], width] = -0.0 if self._name == "sum" else values[new]
            stored[at_free_place] = self._rows.take(places[at_free_place], axis=0)
        for number, word in enumerate(keys):
            fits &= stored[:, number] == word
        others = np.flatnonzero(~fits)
        places[others] = len(self._rows) - 1
        fold.fold_into(self._name, self._totals.reshape(-1), places * (width + 1) + width, values)
        return block.take(others)

    def contents(self) -> Block:
        """Each key in the table with its total."""
        places = np.flatnonzero(self._rows[:, self._width - 1])
        rows, values = self._rows[places, : self._width], pa.array(self._totals[places, self._width])
        if self._types[0] == pa.int64():
            return Block(pa.array((rows[:, 0] ^ np.uint64(2**63)).view(np.int64)), values)
        # View the rows as an array of text in which keys and their padding alternate, and copy out the
        # keys.
        offsets = np.arange(2 * len(rows) + 1, dtype=np.int32) // 2 * (8 * self._width)
        offsets[1::2] += (rows[:, -1] >> _LENGTH_SHIFT).astype(np.int32) - 1
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.reshape(-1))]
        padded = pa.Array.from_buffers(self._types[0], 2 * len(rows), buffers)
        return Block(pc.take(padded, np.arange(0, 2 * len(rows), 2)), values)

    def _key_words(self, keys: pa.Array) -> list[Numbers]:
        """The keys as the table stores them: one array for each word.

        Text is padded with zeros, and its length plus one goes in the last byte. An integer has its sign
        bit flipped, so that 0 is not taken for a free place. The last word is 0 for a key that does not
        fit.
        """
        if not is_text(keys):
            return [keys.to_numpy().view(np.uint64) ^ np.uint64(2**63)]
        offsets, data = offsets_and_data(keys)
        starts, lengths = offsets[:-1].astype(np.int64), np.diff(offsets).astype(np.int64)
        found = [words(data, starts + depth, lengths - depth) for depth in range(0, 8 * self._width, 8)]
        found[-1] |= (lengths + 1).view(np.uint64) << _LENGTH_SHIFT
        found[-1] *= lengths < 8 * self._width
        return found
