"""Brings the rows of each Hive partition together, so that a task has one output file open at a time."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.kinds import kind_of
from asyncmr.formats.base import Batch
from asyncmr.formats.hive.writing import FolderChooser
from asyncmr.shuffle import keys
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.streams import blocks_of

_PIECE_BYTES = 2**20


def blocks_of_records(folders: FolderChooser, records: Iterator[Any]) -> Iterator[Block]:
    """The keys are the rows' folders."""
    return blocks_of(folders.pairs(records))


def blocks_of_batches(folders: FolderChooser, batches: Iterable[Batch]) -> Iterator[Block]:
    for batch in batches:
        if (
            kind_of(batch) == "arrow"
            and pa.types.is_struct(batch.type[0].type)
            and not batch.field(0).null_count
        ):
            batch = pa.RecordBatch.from_struct_array(batch.field(0))
        if isinstance(batch, pa.RecordBatch):
            names, rest = folders.of_table(batch)
            yield from Block(keys.from_python(names), columns.from_arrow(rest)).pieces(_PIECE_BYTES)
        else:
            yield from blocks_of_records(folders, columns.records(batch))


def by_folder(
    attempt: RunningAttempt, blocks: Iterable[Block], budget_bytes: int
) -> Iterator[tuple[str, Iterator[Batch]]]:
    """Each folder with its rows, in the order in which they came."""
    with closing(ExternalSort(budget_bytes, f"{attempt.scratch_prefix}folders-")) as sort:
        for block in blocks:
            sort.add(block)
        for folder, stretches in groupby(_stretches(sort.sorted()), itemgetter(0)):
            yield folder, map(itemgetter(1), stretches)


def _stretches(blocks: Iterable[Block]) -> Iterator[tuple[str, Batch]]:
    for block in blocks:
        for start, end in pairwise([*keys.group_starts(block.keys).tolist(), len(block)]):
            yield block.keys[start].as_py(), block.values[start:end]
