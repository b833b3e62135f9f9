"""Shrinks a block by combining each key's values: on columns for the built-ins, else in Python."""

import operator
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.process import progress
from asyncmr.shuffle import fold, key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.groups import GroupedBlock
from asyncmr.shuffle.hashing import hashes_of
from asyncmr.shuffle.large_values import RowWithValueOnDisk
from asyncmr.shuffle.ordering import changes, order_by_high_bits
from asyncmr.shuffle.reducers import Fold
from asyncmr.task.attempt import KeyMark, RunningAttempt
from asyncmr.task.functions import function_name
from asyncmr.task.plain_calls import results
from asyncmr.task.streams import blocks_of

Combiner = Callable[..., Any]

_PIECE_BYTES = 512 * 1024
# Below this, even a key with one value is combined, so that a small trial run shows a faulty combiner.
_MANY_ROWS = 10_000


class ColumnCombiner(ABC):
    """A combiner that takes the values of many keys at once."""

    @abstractmethod
    def combine(self, attempt: RunningAttempt, names: pa.Array, values: pa.Array, starts: Numbers) -> Block:
        """`names` is a column of keys, and `starts` has the first row of each one's values."""

    def fold_name(self, values: pa.Array) -> str | None:
        """The fold of `shuffle.fold` that does the same for values like these, if there is one."""
        return None


def fold_name(combiner: Combiner | ColumnCombiner | None, values: pa.Array) -> str | None:
    if isinstance(combiner, ColumnCombiner):
        return combiner.fold_name(values)
    return combiner.name if isinstance(combiner, Fold) else None


def combine(attempt: RunningAttempt, combiner: Combiner | ColumnCombiner, block: Block) -> Iterator[Block]:
    """Combine the values of each key, wherever in the block they are.

    Sorting by hash brings equal keys together for far less than a hash table or a true sort. Keys whose
    hashes collide may be combined only in part, which a combiner has to allow.
    """
    block, hashes = block.with_values(), hashes_of(block.keys)
    order, comparable = order_by_high_bits(hashes), keys.comparable(block.keys)
    function = contenders(combiner) if isinstance(combiner, Fold) and combiner.name != "sum" else combiner
    for start, end in columns.cuts(block.columns, _PIECE_BYTES, len(block), order):
        rows = order[start:end]
        starts, values = changes(comparable.take(rows)), block.values.take(rows)
        if isinstance(function, ColumnCombiner):
            yield function.combine(attempt, block.keys.take(rows[starts]), values, starts)
            continue
        if isinstance(combiner, Fold) and (folded := fold.fold(combiner.name, values, starts)) is not None:
            yield Block(block.keys.take(rows[starts]), folded)
            continue
        ends = np.append(starts[1:], len(rows))
        # A key with one value can bypass the combiner. But keys whose hashes collide may interleave, and a
        # value that bypassed it would then overtake others of its key.
        collide = not np.diff(hashes[rows[starts]] >> np.uint64(len(block).bit_length())).all()
        if len(block) > _MANY_ROWS and not collide:
            alone = ends - starts == 1
            yield from filter(len, [block.take(rows[starts[alone]])])
            starts, ends = starts[~alone], ends[~alone]
        yield from _in_python(
            attempt, function, block.keys.take(rows[starts]), python_groups(values, starts, ends)
        )


def contenders(extreme: Fold) -> Combiner:
    """Combines for `mr.min` or `mr.max`, so that the reducer finds what Python would among all the values.

    Python keeps its best so far until a value beats it. Where some values have no order between them, as
    with NaN, a tuple that holds one, or sets, the outcome depends on what came before, which a map cannot
    know. So a value is dropped only if an earlier one is as good, or the very next one is better.
    """
    better = operator.gt if extreme.name == "max" else operator.lt

    def combiner(key: Any, values: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        best = last = next(values)
        for value in values:
            try:
                if better(best, value):
                    continue
                if better(value, last):
                    best, last = value if best is last or better(value, best) else best, value
                    continue
                if better(value, best):
                    best = value
                elif (
                    better(last, value) or value in (best, last) or (type(value) is float and value != value)
                ):
                    continue
            except TypeError, ValueError, ArithmeticError:
                pass  # The reducer may never have to compare these two. If it does, it fails there.
            yield key, last
            last = value
        yield key, last

    combiner.__name__ = repr(extreme)
    return combiner


def fold_sorted(attempt: RunningAttempt, reduce: Fold, blocks: Iterable[GroupedBlock]) -> Iterator[Block]:
    """One row for each key: what `reduce` gives for all its values at once, wherever the blocks end."""
    source, carried = iter(blocks), list[Block]()
    grouped = next(source, None)

    def rest_of_key() -> Iterator[Any]:
        """The remaining values of the current key. Afterwards `grouped` starts at the next key."""
        nonlocal grouped
        while carried:
            yield columns.to_python(carried.pop().values).pop()
        while grouped is not None and not len(grouped.starts):
            if len(grouped.rows) == 1:
                yield columns.to_python(grouped.block.values).pop()
            else:
                yield from columns.records(grouped.block.values)
            grouped = next(source, None)
        if grouped is not None and (end := int(grouped.starts[0])):
            yield from columns.records(grouped.block.values[:end])
            grouped = GroupedBlock(grouped.block[end:], grouped.starts - end)

    while grouped is not None:
        begins_key = len(grouped.starts) and not grouped.starts[0]
        if begins_key:
            yield from carried
            carried.clear()
        if isinstance(grouped.rows, RowWithValueOnDisk) or (carried and carried[0].size_bytes > _PIECE_BYTES):
            # A large value, or total so far, is not copied into every block that its key goes on in.
            name = (carried[0] if carried else grouped.rows).keys.take([0])
            if begins_key:
                grouped = GroupedBlock(grouped.rows, grouped.starts[1:])
            yield from _in_python(attempt, reduce, name, [rest_of_key()])
            continue
        block = _fold_neighbours(attempt, reduce, Block.concat([*carried, grouped.block]))
        carried[:] = [block[-1:]]  # The next block may go on with its key.
        if len(block) > 1:
            yield block[:-1]
        grouped = next(source, None)
    yield from carried


def _fold_neighbours(attempt: RunningAttempt, reduce: Fold, block: Block) -> Block:
    starts = keys.group_starts(block.keys)
    if (folded := fold.fold(reduce.name, block.values, starts)) is not None:
        return Block(block.keys.take(starts), folded)
    values = python_groups(block.values, starts, np.append(starts[1:], len(block)))
    return Block.concat(list(_in_python(attempt, reduce, block.keys.take(starts), values)))


def python_groups(column: pa.Array, starts: Numbers, ends: Numbers) -> Iterator[list[Any]]:
    values = columns.to_python(column) if len(starts) else []
    return map(values.__getitem__, map(slice, starts.tolist(), ends.tolist()))


def _in_python(
    attempt: RunningAttempt, combiner: Combiner, names: pa.Array, groups: Iterable[Iterable[Any]]
) -> Iterator[Block]:
    """A block at a time, since a combiner may give far more than it takes."""
    key = None

    def combined() -> Iterator[Any]:
        nonlocal key
        for key, values in zip(columns.to_python(keys.to_column(names)), groups, strict=True):
            progress.current.reading = unread = iter(values)
            returned = combiner(key, unread)
            for pair in returned if type(returned) is GeneratorType else results(returned):
                yield (
                    pair if type(pair) is tuple and len(pair) == 2 and pair[0] is key else _checked(key, pair)
                )
            progress.current.steps += 1

    blocks = blocks_of(combined())
    while True:
        caller, attempt.function = attempt.function, f"combine function {function_name(combiner)}"
        try:
            block = next(blocks, None)
        except BaseException:
            attempt.blamed = KeyMark(-1, key)
            raise
        attempt.function = caller
        if block is None:
            return
        yield block
        del block


def _checked(key: Any, pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ContractError(f"it gave {reprlib.repr(pair)}, which is not a pair: yield (key, value)")
    if key_rule.encode(key_rule.plain(pair[0])) != key_rule.encode(key):
        raise ContractError(
            f"it changed the key {reprlib.repr(key)} to {reprlib.repr(pair[0])}: "
            "a combiner yields the key that it was given, so change keys in map"
        )
    return key, pair[1]
