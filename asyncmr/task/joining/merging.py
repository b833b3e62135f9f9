"""Joins two sides that are sorted in hash order, with a block or two of each in memory.

Of the two blocks in hand, the smaller last key is the *bound*. All rows with keys below it are in hand, and
are joined at once. The bound's own rows may go on through any number of blocks, and are joined next.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.large_values import RowWithValueOnDisk
from asyncmr.task.joining.key_checks import holds_none
from asyncmr.task.joining.one_key import JoinKind, pairs_of_key
from asyncmr.task.joining.table import BroadcastTable

NO_ROWS = Block(keys.with_encoding(pa.nulls(0, pa.binary()), pa.nulls(0)), pa.nulls(0))

# Up to this much of one key's right rows are matched as columns.
_HELD_BYTES = 4 * 2**20


class _SortedSide:
    """`head` is the rows in hand: none only when the side has ended."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = filter(len, blocks)
        self.head = next(self._blocks, NO_ROWS)

    def key_at(self, row: int) -> bytes:
        return keys.encoded_at(self.head.keys, row)

    def take_below(self, bound: bytes) -> Block:
        """This never empties `head`, whose last key is at least the bound."""
        return self._take(bisect_left, bound)

    def starts_with(self, key: bytes) -> bool:
        return len(self.head) > 0 and self.key_at(0) == key

    def take_all_of(self, key: bytes) -> Iterator[Block]:
        while self.starts_with(key):
            yield self._take(bisect_right, key)
            if not len(self.head):
                self.head = next(self._blocks, NO_ROWS)

    def _take(self, search: Callable[..., int], key: bytes) -> Block:
        """A whole block is not sliced, since its value may be waiting on disk."""
        head, count = self.head, search(range(len(self.head)), key, key=self.key_at)
        if not count:
            return NO_ROWS
        taken, self.head = (head, NO_ROWS) if count == len(head) else (head[:count], head[count:])
        return taken


def merged(left_blocks: Iterable[Block], right_blocks: Iterable[Block], kind: JoinKind) -> Iterator[pa.Array]:
    """The result, as columns."""
    left, right = _SortedSide(left_blocks), _SortedSide(right_blocks)
    while lasts := [side.key_at(len(side.head) - 1) for side in (left, right) if len(side.head)]:
        bound = min(lasts)
        lefts, rights = left.take_below(bound), right.take_below(bound)
        if len(lefts) or (len(rights) and kind.keeps_lone_right):
            yield from BroadcastTable(rights).joined(lefts, kind)
        del lefts, rights
        yield from _of_one_key(left, right, bound, kind)


def _of_one_key(left: _SortedSide, right: _SortedSide, key: bytes, kind: JoinKind) -> Iterator[pa.Array]:
    lefts, rights = left.take_all_of(key), right.take_all_of(key)
    is_on_both_sides = left.starts_with(key) and right.starts_with(key)
    if not is_on_both_sides or holds_none(keys.to_column(left.head.keys[:1]))[0]:
        for block in lefts:
            if kind.keeps_lone_left:
                yield from BroadcastTable(NO_ROWS).joined(block.with_values(), kind)
        for block in rights:
            if kind.keeps_lone_right:
                yield from BroadcastTable(block.with_values()).joined(NO_ROWS, kind)
    elif kind.gives_pairs:
        yield from _all_pairs(lefts, rights, kind)
    else:
        for block in lefts:
            if kind.keeps_matched:
                yield block.with_values().values
        for _ in rights:
            pass


def _all_pairs(lefts: Iterator[Block], rights: Iterator[Block], kind: JoinKind) -> Iterator[pa.Array]:
    held, held_bytes = [], 0
    for block in rights:
        held.append(block)
        held_bytes += block.size_bytes
        if held_bytes > _HELD_BYTES or isinstance(block, RowWithValueOnDisk):
            values = chain(_tagged(chain(held, rights), is_left=False), _tagged(lefts, is_left=True))
            yield from columns.collect_records(map(itemgetter(1), pairs_of_key(kind, None, values)))
            return
    join = partial(BroadcastTable(Block.concat(held)).joined, kind=kind)
    for block in lefts:
        yield from join(block.with_values())


def _tagged(blocks: Iterable[Block], is_left: bool) -> Iterator[tuple[bool, Any]]:
    for block in blocks:
        for value in columns.records(block.with_values().values):
            yield is_left, value
            del value  # Free it before the next one is made.
