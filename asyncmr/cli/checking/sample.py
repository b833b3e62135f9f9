"""Takes records from all over a step's input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf
from typing import Any

import cloudpickle
import pyarrow as pa

from asyncmr.api.job import Job
from asyncmr.api.job_plan import JobInput
from asyncmr.errors import InputError
from asyncmr.formats.base import Reader, Split
from asyncmr.plan.inputs import ListedInput

_PLACES = 32
_SAMPLE_BYTES = 4 * 2**20
_BATCH_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class Reading:
    """How one of a job's inputs is read, and the map that it has in place of the job's."""

    reader: Reader
    map: Callable[[Any], Any] | None = None


@dataclass(frozen=True, slots=True)
class Item:
    """A record, and where it is from. For `map_batches`, `record` is a batch of one row."""

    record: Any
    feed: int = 0
    split: Split | None = None
    index: int = 0

    @property
    def shown(self) -> Any:
        return self.record.to_pylist()[0] if self.is_batch else self.record

    @property
    def is_batch(self) -> bool:
        return isinstance(self.record, pa.Array | pa.RecordBatch)


def take_sample(job: Job[Any, Any], given: JobInput, feed: int, count: int | None) -> list[Item]:
    """Up to `count` records in input order, as runs from places at even distances; or all, for None."""
    source, reader = given.listed, given.listed.readers[0]
    batched = job.map_batches is not None and given.map is None
    try:
        splits = _choose_splits(source, whole=count is None)
        limits = (inf, inf) if count is None else (count, _SAMPLE_BYTES / max(len(splits), 1))
        runs = [list(_head(reader, split, feed, batched, *limits)) for split in splits]
    except OSError as error:
        raise InputError(f"cannot read the input {source.name}: {error.strerror or error}") from error
    if count is not None:
        for served, run in enumerate(sorted(runs, key=len)):
            del run[-(-count // (len(runs) - served)) :]
            count -= len(run)
    items = [item for run in runs for item in run]
    # A slice would be pickled with all of its parent.
    return [replace(item, record=item.record.take([0])) for item in items] if batched else items


def _choose_splits(source: ListedInput, whole: bool) -> Sequence[Split]:
    total_bytes = sum(file.size_bytes for file in source.files)
    target_bytes = max(1, total_bytes if whole else total_bytes // _PLACES)
    splits = [split for file in source.files for split in source.readers[0].split(file, target_bytes)]
    if whole or len(splits) <= 2 * _PLACES:
        return splits
    ends = list(accumulate(split.size_bytes + 1 for split in splits))
    strides = [-1, *((end - 1) * _PLACES // ends[-1] for end in ends)]
    return [
        split for split, before, after in zip(splits, strides, strides[1:], strict=False) if after > before
    ]


def _head(
    reader: Reader, split: Split, feed: int, batched: bool, count: float, room_bytes: float
) -> Iterator[Item]:
    for index, (record, size_bytes) in enumerate(_sized_records(reader, split, batched)):
        yield Item(record, feed, split, index)
        room_bytes -= size_bytes
        if index + 1 >= count or room_bytes <= 0:
            return


def _sized_records(reader: Reader, split: Split, batched: bool) -> Iterator[tuple[Any, float]]:
    if batched:
        for batch in filter(len, reader.batches(split, _BATCH_BYTES)):
            row_bytes = batch.nbytes / len(batch)
            yield from ((batch[row : row + 1], row_bytes) for row in range(len(batch)))
    else:
        for record in reader.read(split):
            yield record, len(record if isinstance(record, str | bytes) else cloudpickle.dumps(record))
