"""Matches whole blocks of left rows against right rows that are in memory, and runs no Python for a row.

All keys here have their hashes before them, as `hash_order.with_hashes` leaves them.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr import columns
from asyncmr.columns.arrays import from_parts
from asyncmr.columns.text import Numbers, offsets_and_data, words
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.ordering import sort_order
from asyncmr.task.joining.key_checks import holds_none
from asyncmr.task.joining.one_key import JoinKind

_ABSENT = -1
# A few rows can have very many matches, so the result is made in pieces.
_PIECE_ROWS = 2**15
_PIECE_BYTES = 2**20


class BroadcastTable:
    """The right side of a join, in memory and in hash order. A *group* is the rows of one key.

    A merge uses it too, for the rows that it has in memory.
    """

    def __init__(self, rows: Block) -> None:
        self._rows, self._row_bytes = rows, columns.row_bytes(rows.values)
        starts = keys.group_starts(rows.keys) if len(rows) else np.zeros(0, np.int64)
        # One more group, of one absent row, is what a left row with no match is paired with.
        self._starts = np.append(starts, _ABSENT)
        self._counts = np.append(np.diff(starts, append=len(rows)), 1)
        distinct = rows.keys if len(starts) == len(rows) else rows.keys.take(starts)
        self._keys, self._hashes = keys.comparable(distinct), _hashes(distinct)
        self._can_match = ~holds_none(keys.to_column(distinct))

    def joined(self, left: Block, kind: JoinKind) -> Iterator[pa.Array]:
        """The result, in the order of the left rows.

        If the kind keeps lone right rows, `left` has to be sorted, and to be all that could match them.
        """
        groups = self._groups_of(left.keys)
        is_kept = np.where(groups == _ABSENT, kind.keeps_lone_left, kind.keeps_matched)
        rows = np.flatnonzero(is_kept)
        if not kind.gives_pairs:
            return iter([_taken(left.values, rows)] if len(rows) else [])
        groups = groups[rows]
        if kind.keeps_lone_right:
            rows, groups = self._with_lone_groups(left, rows, groups)
        return self._pairs(left.values, rows, groups)

    def _groups_of(self, column: pa.Array) -> Numbers:
        """The group of each key. Where several keys have one hash, each of them is tried in turn."""
        groups, hashes, wanted = np.full(len(column), _ABSENT), _hashes(column), keys.comparable(column)
        rows, tried = np.arange(len(column)), self._hashes.searchsorted(hashes)
        while len(rows) and len(self._hashes):
            is_near = (tried < len(self._hashes)) & (self._hashes.take(tried, mode="clip") == hashes[rows])
            rows, tried = rows[is_near], tried[is_near]
            is_equal = pc.equal(_taken(wanted, rows), self._keys.take(tried)).to_numpy(zero_copy_only=False)
            is_found = is_equal & self._can_match[tried]
            groups[rows[is_found]] = tried[is_found]
            rows, tried = rows[~is_equal], tried[~is_equal] + 1
        return groups

    def _with_lone_groups(self, left: Block, rows: Numbers, groups: Numbers) -> tuple[Numbers, Numbers]:
        """Each group that no row matches goes where its key belongs, with an absent left row."""
        is_lone = np.ones(len(self._starts), bool)
        is_lone[groups] = False
        lone = np.flatnonzero(is_lone[:-1])
        if not len(lone):
            return rows, groups
        order = sort_order(pa.concat_arrays([keys.comparable(left.keys).take(rows), self._keys.take(lone)]))
        return np.append(rows, np.full(len(lone), _ABSENT))[order], np.append(groups, lone)[order]

    def _pairs(self, values: pa.Array, rows: Numbers, groups: Numbers) -> Iterator[pa.Array]:
        """Each of the `rows` of `values`, with each row of its group."""
        starts, counts = self._starts[groups], self._counts[groups]
        ends, total, left_bytes = np.cumsum(counts), int(counts.sum()), columns.row_bytes(values)
        for first in range(0, total, _PIECE_ROWS):
            if total == len(rows):
                lefts, rights = rows[first : first + _PIECE_ROWS], starts[first : first + _PIECE_ROWS]
            else:
                pairs = np.arange(first, min(first + _PIECE_ROWS, total))
                owners = ends.searchsorted(pairs, "right")
                lefts, rights = rows[owners], starts[owners] + pairs - (ends[owners] - counts[owners])
            sizes = np.cumsum(_sizes(left_bytes, lefts) + _sizes(self._row_bytes, rights))
            cuts = np.flatnonzero(np.diff(sizes // _PIECE_BYTES)) + 1
            for some, others in zip(np.split(lefts, cuts), np.split(rights, cuts), strict=True):
                yield columns.tuples([_or_none(values, some), _or_none(self._rows.values, others)])


def _hashes(column: pa.Array) -> Numbers:
    offsets, data = offsets_and_data(keys.comparable(column))
    return words(data, offsets[:-1], np.diff(offsets)).byteswap(inplace=True)


def _sizes(row_bytes: Numbers, rows: Numbers) -> Numbers:
    return np.where(rows == _ABSENT, 0, row_bytes[rows]) if len(row_bytes) else np.zeros(len(rows), np.int64)


def _taken(column: pa.Array, rows: Numbers) -> pa.Array:
    """`column.take(rows)`, for `rows` that ascend and have no repeats. Taking all of them copies nothing."""
    return column if len(rows) == len(column) else column.take(rows)


def _or_none(column: pa.Array, rows: Numbers) -> pa.Array:
    present, absent = np.flatnonzero(rows != _ABSENT), np.flatnonzero(rows == _ABSENT)
    if not len(present) or pa.types.is_null(column.type):
        return pa.nulls(len(rows))
    if len(rows) == 1:  # It may be too large to copy.
        return column[int(rows[0]) : int(rows[0]) + 1]
    if not len(absent):
        return column.take(rows)
    return from_parts([(present, column.take(rows[present])), (absent, pa.nulls(len(absent)))])
