"""A stable sort of one column of keys, in memory.

NumPy sorts plain 64-bit numbers ten times faster than anything sorts strings, so this is a radix sort from
the most significant end, built on that. Each round packs three things into one number for each row: the
group of rows that it is tied with so far, the next bits of its key, and its row number. It sorts those
numbers, and only rows that are still tied go on to the next round.

Text that repeats a lot, or is still tied after many rounds, is handled differently: its distinct values are
found by hashing and sorted, and each row is then sorted by the rank of its value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import Numbers, offsets_and_data, words

_FEW_ROWS = 256
_SAMPLE_ROWS = 2048
_MAX_ROUNDS = 8
_MAX_SHARED_WORDS = 64
_SHORT_BYTES = 16


def sort_order(column: pa.Array, within: Numbers | None = None) -> Numbers:
    """The rows of an int64, string or binary column in ascending order, equal ones as they came.

    `within` gives each row an ascending group number; rows then move only inside their group.
    """
    if len(column) <= _FEW_ROWS and within is None:
        return np.asarray(pc.sort_indices(column)).view(np.int64)
    if within is None and len(column) >= 4 * _SAMPLE_ROWS:
        rows = np.linspace(0, len(column) - 2, _SAMPLE_ROWS).astype(np.int64)
        sample = column.take(rows)
        if pc.equal(sample, column.take(rows + 1)).true_count > 0.75 * _SAMPLE_ROWS:
            return _order_of_repeats(column)
        if column.type != pa.int64() and len(sample.unique()) < 0.8 * _SAMPLE_ROWS:
            return order_by_high_bits(_ranks(column, sort_distinct=sort_order) << np.uint64(32))
    sort = _PartialSort(len(column), within)
    if column.type == pa.int64():
        sort.refine(column.to_numpy().view(np.uint64) ^ np.uint64(2**63))
    else:
        _refine_by_text(sort, column)
    return sort.order


def changes(column: pa.Array) -> Numbers:
    """The rows that differ from the row before, and the first."""
    differs = pc.not_equal(column[1:], column[:-1]).to_numpy(zero_copy_only=False)
    return np.flatnonzero(np.concatenate([[True], differs]))


def order_by_high_bits(numbers: Numbers) -> Numbers:
    """A stable order of uint64s that ignores their lowest bits, whose room the row numbers take."""
    rows = np.uint64(2 ** len(numbers).bit_length() - 1)
    packed: Numbers = numbers & ~rows
    packed |= np.arange(len(numbers), dtype=np.uint64)
    packed.sort()
    packed &= rows
    return packed.view(np.int64)


class _PartialSort:
    """A sort in progress.

    `order` lists the rows as sorted so far. `tied` lists the positions in it that are not final yet.
    `groups` has a number for each of those, equal for rows that are tied with each other; None means that
    all are.
    """

    def __init__(self, rows: int, within: Numbers | None) -> None:
        self.order: Numbers = np.arange(rows)
        self.tied: Numbers = self.order
        self.groups: Numbers | None = None if within is None else within.astype(np.uint64)
        self.rounds = 0

    def tied_rows(self) -> Numbers:
        return self.order if len(self.tied) == len(self.order) else self.order[self.tied]

    def refine(self, digits: Numbers) -> None:
        """Order the tied rows by `digits`, which has a uint64 for each of them."""
        while len(self.tied):
            differing = digits[1:] ^ digits[:-1]
            if self.groups is not None:
                differing *= self.groups[1:] == self.groups[:-1]
            varying = int(np.bitwise_or.reduce(differing))
            del differing
            if not varying:
                return
            # Use only the key bits that vary within a group, and as many as fit beside the other two parts.
            row_bits = (len(digits) - 1).bit_length()
            group_bits = 0 if self.groups is None else int(self.groups[-1]).bit_length()
            high, lowest = varying.bit_length(), (varying & -varying).bit_length() - 1
            low = max(lowest, high - (64 - row_bits - group_bits))
            packed = digits << np.uint64(64 - high)
            packed >>= np.uint64(64 - high + low)
            if self.groups is not None and group_bits:
                packed |= self.groups << np.uint64(high - low)
            packed <<= np.uint64(row_bits)
            packed |= np.arange(len(packed), dtype=np.uint64)
            packed.sort()
            moves = (packed & np.uint64(2**row_bits - 1)).view(np.int64)
            if len(self.tied) < len(self.order):
                self.order[self.tied] = self.order[self.tied[moves]]
            else:
                self.order = self.order[moves] if self.rounds else moves
            self.rounds += 1
            packed >>= np.uint64(row_bits)
            kept = self._regroup(packed)
            if low == lowest:
                return
            digits = digits[moves[kept]]

    def settle(self, unsettled: Numbers) -> None:
        """Make final every group in which the mask `unsettled` marks no row."""
        if self.groups is None:
            self.tied = self.tied if unsettled.any() else self.tied[:0]
            return
        groups = self.groups.view(np.int64)
        wanted = np.zeros(groups[-1] + 1, bool)
        wanted[groups[unsettled]] = True
        kept = wanted[groups]
        self.tied, self.groups = self.tied[kept], self.groups[kept]

    def _regroup(self, sorted_digits: Numbers) -> Numbers:
        """Keep as tied only the rows that equal a neighbour. Returns their indexes among the given ones."""
        same = np.zeros(len(sorted_digits) + 1, bool)
        np.equal(sorted_digits[1:], sorted_digits[:-1], out=same[1:-1])
        kept = np.flatnonzero(same[1:] | same[:-1])
        self.tied = self.tied[kept]
        self.groups = np.cumsum(~same[kept], dtype=np.uint64)
        return kept


def _refine_by_text(sort: _PartialSort, column: pa.Array) -> None:
    offsets, data = offsets_and_data(column)
    all_lengths = np.diff(offsets)
    for depth in range(0, 8 * _MAX_SHARED_WORDS, 8):
        if not len(sort.tied):
            return
        if sort.rounds >= _MAX_ROUNDS or len(sort.tied) <= _FEW_ROWS:
            break
        if depth == 0:
            starts, lengths = offsets[:-1], all_lengths
        else:
            rows = sort.tied_rows()
            starts, lengths = offsets[rows] + depth, all_lengths[rows] - depth
        sort.refine(words(data, starts, lengths).byteswap(inplace=True))
        if len(sort.tied):
            # Zeros stand in for bytes past the end, so a group is settled once no row has more bytes
            # and all are as long.
            lengths = all_lengths[sort.tied_rows()]
            unsettled = lengths > depth + 8
            uneven = lengths[1:] != lengths[:-1]
            unsettled[1:] |= uneven if sort.groups is None else uneven & (sort.groups[1:] == sort.groups[:-1])
            sort.settle(unsettled)
    if not len(sort.tied):
        return
    rows = sort.tied_rows()
    if all_lengths[rows].sum() > (offsets[-1] - offsets[0]) // 4 + _SHORT_BYTES * len(column):
        # Finding the distinct values would copy this much text twice. Rank the column in place instead.
        sort.refine(pc.rank(column, tiebreaker="dense").to_numpy()[rows])
    else:
        sort.refine(_ranks(column.take(rows), sort_distinct=pc.sort_indices))


def _order_of_repeats(column: pa.Array) -> Numbers:
    """For a column in which equal values are mostly adjacent: sort only the first row of each repeat."""
    starts = changes(column)
    order = sort_order(column.take(starts))
    lengths = np.diff(starts, append=len(column))[order]
    rows = np.repeat(starts[order] - (np.cumsum(lengths) - lengths), lengths)
    rows += np.arange(len(column))
    return rows


def _ranks(column: pa.Array, sort_distinct: Callable[[pa.Array], Any]) -> Numbers:
    """For each row, the place of its value among the distinct ones."""
    coded = column.dictionary_encode()
    ranks = np.empty(len(coded.dictionary), np.uint32)
    ranks[np.asarray(sort_distinct(coded.dictionary))] = np.arange(len(ranks), dtype=np.uint32)
    return np.asarray(ranks.take(coded.indices.to_numpy()), np.uint64)
