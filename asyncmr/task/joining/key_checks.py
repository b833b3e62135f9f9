"""Two things that a join has to know of its keys: which hold None, and whether they are text or numbers.

Text never equals a number, so a join of ids from a CSV file with ids from JSON would silently match nothing.
No task sees all the keys. So each leaves a summary of the types that it has met, and one more task compares
the two sides.
"""

import dataclasses
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns import mixed
from asyncmr.columns.kinds import kind_of
from asyncmr.columns.text import Numbers
from asyncmr.errors import InputError
from asyncmr.process.newer_types import FROZEN_DICTS
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator, Work
from asyncmr.task.streams import BlockStream, Stream
from asyncmr.wire.messages import pack, unpack

type _Place = tuple[int, ...]
"""Where in a key a value is: an index for each tuple around it."""
type _Examples = dict[tuple[_Place, str], str]
"""The first value that was met of each type at each place."""

_TEXT, _NUMBERS = "text", "numbers"
_MAX_EXAMPLES = 64


def holds_none(column: pa.Array) -> Numbers:
    """For each key in an ordinary column, whether it is None or has None in it."""
    if members := columns.fields(column):
        return np.asarray(np.logical_or.reduce(list(map(holds_none, members))))
    found = np.full(len(column), pa.types.is_null(column.type))
    if mixed.is_mixed(column):
        for rows, part in mixed.parts_of(column):
            found[rows] = holds_none(part)
    elif kind_of(column) in ("pickle", "object"):
        found[:] = list(map(_has_none, columns.records(column)))
    return found


def _has_none(key: Any) -> bool:
    if dataclasses.is_dataclass(key):
        return any(_has_none(getattr(key, each.name)) for each in dataclasses.fields(key) if each.compare)
    if isinstance(key, FROZEN_DICTS):
        return any(map(_has_none, key.values()))
    return any(map(_has_none, key)) if isinstance(key, tuple | frozenset) else key is None


@dataclass(frozen=True, slots=True)
class NoteKeyTypes(Operator):
    """Notes the types of the pairs' keys, in the summary numbered `summary`.

    With `drops_none`, it leaves out the pairs that can match nothing because of a None.
    """

    summary: int
    drops_none: bool

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        return BlockStream(lambda: self._noted(attempt, stream))

    def _noted(self, attempt: RunningAttempt, stream: Stream) -> Iterator[Block]:
        summaries = attempt.products.summaries
        for block in filter(len, stream.blocks()):
            column = keys.to_column(block.keys)
            # It is written as it grows, since a limit may stop this stream, and a union may start two.
            examples = _unpacked(summaries.get(self.summary, b""))
            for place, value in _values_of_each_type(column, ()):
                if len(examples) < _MAX_EXAMPLES and (place, _type_of(value)) not in examples:
                    examples[place, _type_of(value)] = ascii(reprlib.repr(value))[1:-1]
            summaries[self.summary] = pack(sorted(examples.items()))
            if self.drops_none and (has_none := holds_none(column)).any():
                block = block.take(np.flatnonzero(~has_none))
            if len(block):
                yield block
            del block  # Free it before the next one is made.


def _values_of_each_type(column: pa.Array, place: _Place) -> Iterator[tuple[_Place, Any]]:
    if members := columns.fields(column):
        for index, member in enumerate(members):
            yield from _values_of_each_type(member, (*place, index))
    elif mixed.is_mixed(column):
        for _, part in mixed.parts_of(column):
            yield from _values_of_each_type(part, place)
    else:
        for key in columns.records(column if kind_of(column) == "pickle" else column[:1]):
            yield from _values_in(key, place)


def _values_in(key: Any, place: _Place) -> Iterator[tuple[_Place, Any]]:
    if isinstance(key, tuple):
        for index, member in enumerate(key):
            yield from _values_in(member, (*place, index))
    elif key is not None:
        yield place, key


def _type_of(value: Any) -> str:
    if isinstance(value, int | float | Decimal):
        return _NUMBERS
    return _TEXT if isinstance(value, str) else type(value).__name__


def _unpacked(summary: bytes) -> _Examples:
    return dict(unpack(summary, list[tuple[tuple[_Place, str], str]])) if summary else {}


@dataclass(frozen=True, slots=True)
class CompareKeyTypes(Work):
    """Fails if the sides have no type in common at some place, where one has text and the other numbers."""

    origin: Origin
    left_summary: int
    right_summary: int

    def run(self, attempt: RunningAttempt) -> None:
        left, right = (_all_examples(attempt, number) for number in (self.left_summary, self.right_summary))
        with_a_common_type = {place for place, _ in left.keys() & right.keys()}
        for place, one in sorted(left):
            other = {_TEXT: _NUMBERS, _NUMBERS: _TEXT}.get(one, "")
            if (place, other) in right and place not in with_a_common_type:
                what = "key" + "".join(f"[{index}]" for index in place)
                raise InputError(
                    f"{self.origin}: the {what} is {one} on the left, such as {left[place, one]}, "
                    f"and {other} on the right, such as {right[place, other]}, so nothing could match. "
                    "Convert one side: give a function as its key, or read CSV with mr.csv(types=...)"
                )


def _all_examples(attempt: RunningAttempt, number: int) -> _Examples:
    examples: _Examples = {}
    for edge in range(len(attempt.run.inputs)):
        for summary in attempt.summaries(edge, number):
            examples = _unpacked(summary) | examples
    return examples
