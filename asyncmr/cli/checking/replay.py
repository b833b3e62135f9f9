"""Gives a job or a dataset chosen records as its input, under the names of the files that they came from."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

from asyncmr.api.job import Input
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.plan.nodes import Node
from asyncmr.plan.nodes.reading import Read
from asyncmr.storage import File
from asyncmr.task.origin import Origin

_PLACEHOLDER = File(os.devnull, 0, "")


def replay_inputs(
    tasks: Sequence[Sequence[Item]], feeds: Sequence[Reading], stand_in: str
) -> tuple[list[Input], int]:
    """A job's inputs that hold the items, and the number of map tasks that keeps the given tasks apart.

    Planning goes by files, so every input names the file `stand_in`, which is never read.
    """
    runs = [run for task in tasks for run in _runs(task)]
    inputs = [Input(stand_in, _reader([run], feeds), feeds[run[0].feed].map) for run in runs]
    maps = len(runs) if runs and len(tasks) > 1 else 1
    return inputs or [Input(stand_in, _BatchReplay([], feeds))], maps


def replay_node(items: Sequence[Item], feeds: Sequence[Reading], stand_in: str, origin: Origin) -> Node:
    """A dataset's source that holds the items. `stand_in` is as above."""
    return Read((), origin, (stand_in,), _reader(_runs(items), feeds))


def _runs(items: Sequence[Item]) -> list[list[Item]]:
    """The items, cut wherever the input or the file changes."""
    return [list(run) for _, run in groupby(items, lambda item: (item.feed, _file(item).path))]


def _file(item: Item) -> File:
    return item.split.file if item.split else _PLACEHOLDER


def _reader(runs: list[list[Item]], feeds: Sequence[Reading]) -> Reader:
    return (_BatchReplay if runs and runs[0][0].is_batch else _Replay)(runs, feeds)


@dataclass(frozen=True)
class _Replay(Reader):
    """Each run is a split, whose `start` is the run's index."""

    runs: Sequence[Sequence[Item]]
    feeds: Sequence[Reading]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Replay, ((), ())  # Trials run in the process that plans them, so the pickle is never used.

    def split(self, file: File, target_bytes: int) -> list[Split]:
        files = (replace(_file(run[0]), size_bytes=1) for run in self.runs)
        return [Split(its_file, index, index + 1, 1) for index, its_file in enumerate(files)]

    def read(self, split: Split) -> Iterable[Any]:
        return (item.record for item in self.runs[split.start])

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        yield list(self.read(split))

    def position(self, split: Split, index: int) -> str:
        item = self.runs[split.start][index]
        if item.split:
            return self.feeds[item.feed].reader.position(item.split, item.index)
        return f"record {index + 1}"


class _BatchReplay(_Replay):
    """For items that are batches of one row, which keep the Arrow types of their file."""

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        for kind, rows in groupby(self.read(split), lambda row: getattr(row, "schema", None) or row.type):
            yield (pa.concat_batches if isinstance(kind, pa.Schema) else pa.concat_arrays)(list(rows))
