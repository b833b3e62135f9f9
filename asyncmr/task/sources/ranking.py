"""Gives each value its *rank*: the key by which `sort_values` orders it among the values of its key."""

from collections.abc import Callable, Iterator
from typing import Any

from asyncmr import columns
from asyncmr.errors import ContractError
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import KeyMark, RunningAttempt
from asyncmr.task.functions import function_name
from asyncmr.task.streams import blocks_of


def ranked(attempt: RunningAttempt, rank: bool | Callable[[Any], Any], block: Block) -> Iterator[Block]:
    """The block with ranks, if the job wants them. It comes in pieces, as a rank may dwarf its value."""
    if not rank:
        yield block
        return
    block = block.with_values()
    attempt.function = "sort_values" + (f" function {function_name(rank)}" if callable(rank) else " step")
    try:
        if not callable(rank):
            yield Block(block.keys, block.values, keys.from_column(block.values))
            return
        start = 0
        for ranks in blocks_of(_ranks(attempt, rank, block)):
            rows = block[start : start + len(ranks)]
            start += len(ranks)
            yield Block(rows.keys, rows.values, ranks.keys)
    except ContractError as error:
        raise ContractError(f"values sort as keys do, and {error}; sort_values=fn can pick one") from None


def _ranks(attempt: RunningAttempt, rank: Callable[[Any], Any], block: Block) -> Iterator[tuple[Any, None]]:
    for value in columns.records(block.values):
        try:
            pair = rank(value), None
        except BaseException:
            attempt.blamed = KeyMark(-1, value, "the value")
            raise
        yield pair
