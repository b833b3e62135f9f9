"""Takes records from all over a step's input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import ceil, inf
from typing import Any

import cloudpickle
import pyarrow as pa

from asyncmr.errors import InputError
from asyncmr.formats.base import Reader, Split
from asyncmr.plan.inputs import ListedInput

_PLACES = 32
_SAMPLE_BYTES = 4 * 2**20
_BATCH_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class Reading:
    """How one of a step's inputs is read. `map` is that input's own map, if it has one."""

    reader: Reader
    map: Callable[[Any], Any] | None = None


@dataclass(frozen=True, slots=True)
class Item:
    """A record, and where it is from: the input numbered `feed`, and its `index` in a `split` of that.

    For `map_batches`, `record` may be a batch of one row.
    """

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


def take_sample(source: ListedInput, feed: int, batched: bool, count: int | None) -> list[Item]:
    """Up to `count` records, or all for None, in input order. If `batched`, each is a batch of one row.

    They are runs of consecutive records, from evenly spaced places in the input.
    """
    reader = source.readers[0]
    try:
        splits = _choose_splits(source, whole=count is None)
        limits = (inf, inf) if count is None else (count, _SAMPLE_BYTES / max(len(splits), 1))
        runs = [list(_head(reader, split, feed, batched, *limits)) for split in splits]
    except OSError as error:
        raise InputError(f"cannot read the input {source.name}: {error.strerror or error}") from error
    if count is not None:
        # Each run gets an even share, and the longer ones also what the shorter could not use.
        for done, run in enumerate(sorted(runs, key=len)):
            del run[ceil(count / (len(runs) - done)) :]
            count -= len(run)
    items = [item for run in runs for item in run]
    # A slice would be pickled with the whole batch that it is of, so each row is copied.
    return [replace(item, record=item.record.take([0])) for item in items] if batched else items


def _choose_splits(source: ListedInput, whole: bool) -> Sequence[Split]:
    total_bytes = sum(file.size_bytes for file in source.files)
    target_bytes = max(1, total_bytes if whole else total_bytes // _PLACES)
    splits = [split for file in source.files for split in source.readers[0].split(file, target_bytes)]
    if whole or len(splits) <= 2 * _PLACES:
        return splits
    # Cut the bytes into `_PLACES` even stretches, and take the first split that ends in each.
    ends = list(accumulate(split.size_bytes + 1 for split in splits))
    stretches = [-1, *((end - 1) * _PLACES // ends[-1] for end in ends)]
    return [
        split
        for split, before, after in zip(splits, stretches, stretches[1:], strict=False)
        if after > before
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
