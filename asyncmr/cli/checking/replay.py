"""A reader that gives a job chosen records, under the names of the files that they came from."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

from asyncmr.api.job import Input
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.storage import File

_PLACEHOLDER = File(os.devnull, 0, "")


def replay_inputs(
    tasks: Sequence[Sequence[Item]], feeds: Sequence[Reading], stand_in: str
) -> tuple[list[Input], int]:
    """Inputs that hold the items, and how many map tasks keep the given tasks apart.

    Planning goes by files, so every input names the file `stand_in`, which is never read.
    """
    runs = [
        list(run) for task in tasks for _, run in groupby(task, lambda item: (item.feed, _file(item).path))
    ]
    inputs = [
        Input(stand_in, _Replay(run, feeds[run[0].feed].reader), feeds[run[0].feed].map) for run in runs
    ]
    return inputs or [Input(stand_in, _Replay([], feeds[0].reader))], len(runs) if runs and len(
        tasks
    ) > 1 else 1


def _file(item: Item) -> File:
    return item.split.file if item.split else _PLACEHOLDER


@dataclass(frozen=True)
class _Replay(Reader):
    items: Sequence[Item]
    original: Reader | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Replay, ((), None)  # It never leaves this process.

    def split(self, file: File, target_bytes: int) -> list[Split]:
        return [Split(replace(_file(item), size_bytes=1), 0, 1, 1) for item in self.items[:1]]

    def read(self, split: Split) -> Iterable[Any]:
        return (item.record for item in self.items)

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        yield list(self.read(split))

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        for kind, rows in groupby(self.read(split), lambda row: getattr(row, "schema", None) or row.type):
            yield (pa.concat_batches if isinstance(kind, pa.Schema) else pa.concat_arrays)(list(rows))

    def position(self, split: Split, index: int) -> str:
        item = self.items[index]
        if item.split and self.original:
            return self.original.position(item.split, item.index)
        return super().position(split, index)
