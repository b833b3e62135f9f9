"""A reduce task: sorts its partition, and reduces each key."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from asyncmr import columns, reducers
from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch
from asyncmr.job import function_name
from asyncmr.protocol.attempts import Outcome, StagedFile
from asyncmr.shuffle import keys, spill
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.shuffle.groups import Census, Grouped, Groups
from asyncmr.task import bad_records
from asyncmr.task.attempt import Attempt, show
from asyncmr.task.calls import calls
from asyncmr.task.combining import combine_neighbours
from asyncmr.task.key_cursor import KeyCursor, KeyMark
from asyncmr.task.map_output import combiner_of
from asyncmr.task.mapping import blocks_of
from asyncmr.task.writing import write_batches, write_records


def run_reduce(attempt: Attempt) -> Outcome:
    run, census = attempt.run, Census()
    cursor = attempt.cursor = KeyCursor(census)
    with closing(ExternalSort(run.settings.budget_bytes, f"{attempt.scratch_prefix}run-")) as sort:
        with attempt.stage("merging"):
            for loaded, block in enumerate(attempt.timed("reading", spill.read(run.inputs)), 1):
                sort.add(_ranked(attempt, block))
                cursor.rows += len(block)
                cursor.loaded_fraction = loaded / len(run.inputs)
        part = _reduce(attempt, cursor, attempt.timed("merging", census.group(sort.sorted())))
    attempt.count("reduce_input_groups", census.groups)
    return Outcome(
        "done",
        files=(part,),
        input_bytes=sum(segment.length for segment in run.inputs),
        output_bytes=part.size_bytes,
        input_rows=census.rows,
        hot_keys=tuple((show(key)[:200], rows) for key, rows in census.hottest()),
        sorted_runs=sort.runs_written,
    )


def _ranked(attempt: Attempt, block: Block) -> Block:
    """The block with the secondary sort key of each value, if the job wants one."""
    rank = attempt.job.sort_values
    if not rank or isinstance(attempt.job.reduce, reducers.Fold):
        return block
    block = block.spelled_out()
    attempt.function = "sort_values" + (f" function {function_name(rank)}" if callable(rank) else " step")
    try:
        if not callable(rank):
            return Block(block.keys, block.values, keys.from_column(block.values))
        parts = blocks_of(_ranks(attempt, rank, block))
        return Block(block.keys, block.values, keys.concat([part.keys for part in parts]))
    except ContractError as error:
        raise ContractError(f"values sort as keys do, and {error}; sort_values=fn can pick one") from None


def _ranks(attempt: Attempt, rank: Callable[[Any], Any], block: Block) -> Iterator[tuple[Any, None]]:
    for value in columns.records(block.values):
        try:
            pair = rank(value), None
        except BaseException:
            attempt.blamed = KeyMark(-1, value, "the value")
            raise
        yield pair


def _reduce(attempt: Attempt, cursor: KeyCursor, blocks: Iterator[Grouped]) -> StagedFile:
    reduce = attempt.job.reduce
    assert reduce is not None
    attempt.function = f"reduce function {function_name(reduce)}"
    if isinstance(reduce, reducers.Fold):
        reduce = combiner_of(attempt)
        assert isinstance(reduce, reducers.Fold)
        if not bad_records.is_watching(attempt):
            return write_batches(attempt, _folded(attempt, reduce, blocks))
    elif reduce is reducers.values and not attempt.run.assignment.skips:
        return write_batches(attempt, (grouped.block.values for grouped in blocks))
    cursor.groups = Groups(blocks)
    return write_records(attempt, calls(attempt, "reduce", reduce, cursor.groups))


def _folded(attempt: Attempt, reduce: reducers.Fold, blocks: Iterable[Grouped]) -> Iterator[Batch]:
    """Each block's keys with their folded values. The last waits for the next block, which may go on."""
    carried: list[Block] = []
    for grouped in blocks:
        block = Block.concat(combine_neighbours(attempt, reduce, Block.concat([*carried, grouped.block])))
        carried = [block[-1:]]
        if len(block) > 1:
            yield _as_pairs(block[:-1])
    yield from map(_as_pairs, carried)


def _as_pairs(block: Block) -> Batch:
    return columns.tuples([keys.shown(block.keys), block.values])
