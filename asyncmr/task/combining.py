"""Shrinks a block by combining each key's values: on columns for the built-ins, else in Python."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from asyncmr.errors import ContractError
from asyncmr.job import function_name
from asyncmr.reducers import Fold
from asyncmr.shuffle import fold, key_rule
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.groups import Grouped, Groups
from asyncmr.shuffle.ordering import order_of_codes
from asyncmr.task.attempt import Attempt
from asyncmr.task.key_cursor import KeyMark
from asyncmr.task.mapping import blocks_of
from asyncmr.task.plain_calls import results

_PIECE_BYTES = 2**20


def combine(attempt: Attempt, combiner: Callable[..., Any], block: Block) -> list[Block]:
    """The combined block, its keys in the order in which they first came."""
    block = block.spelled_out()
    codes, distinct = fold.number_keys(block)
    if isinstance(combiner, Fold):
        folded = fold.fold(combiner.name, block.values, codes, len(distinct))
        if folded is not None:
            return [Block(distinct, folded)]
    starts = np.concatenate([[0], np.cumsum(np.bincount(codes))[:-1]])
    groups = Groups(_grouped(block.pieces(_PIECE_BYTES, order_of_codes(codes)), starts))
    caller, attempt.function = attempt.function, f"combine function {function_name(combiner)}"
    try:
        blocks = list(blocks_of(_combined(attempt, combiner, groups)))
    except BaseException:
        attempt.blamed = KeyMark.of(groups, skippable=False)
        raise
    attempt.function = caller
    return blocks


def _grouped(pieces: Iterable[Block], starts: Any) -> Iterator[Grouped]:
    offset = 0
    for piece in pieces:
        first, last = starts.searchsorted([offset, offset + len(piece)])
        yield Grouped(piece, starts[first:last] - offset)
        offset += len(piece)


def _combined(attempt: Attempt, combiner: Callable[..., Any], groups: Groups) -> Iterator[Any]:
    for key, values in groups:
        returned = combiner(key, values)
        for pair in returned if type(returned) is GeneratorType else results(returned):
            yield pair if type(pair) is tuple and len(pair) == 2 and pair[0] is key else _checked(key, pair)
        attempt.finished_calls += 1


def _checked(key: Any, pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ContractError(f"it gave {reprlib.repr(pair)}, which is not a pair: yield (key, value)")
    if key_rule.encode(key_rule.plain(pair[0])) != key_rule.encode(key):
        raise ContractError(
            f"it changed the key {reprlib.repr(key)} to {reprlib.repr(pair[0])}: "
            "a combiner yields the key that it was given, so change keys in map"
        )
    return key, pair[1]
