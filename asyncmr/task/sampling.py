"""Chooses the boundaries of a shuffle by ranges, from a sample of the keys.

`Sample` runs before the maps, and maps small pieces of their files. Where there are no files to take pieces
of, a `SamplingSink` keeps each task's pairs and samples them, `SampleOfKept` chooses, and `KeptPairs` reads
the pairs back to be divided.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.errors import MachineError
from asyncmr.shuffle import keys, partition, spill
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.ordering import sort_order
from asyncmr.task.attempt import Mark, RunningAttempt
from asyncmr.task.bad_records import EnoughFound, is_skipping
from asyncmr.task.program import Operator, Sink, Source, TaskSplits, Work, through
from asyncmr.task.sinks.shuffling import append_segments
from asyncmr.task.sources.files import FileSource, SplitReader
from asyncmr.task.streams import BlockStream, Stream

_SAMPLE_BYTES = 16 * 2**20
_KEPT_BYTES_PER_PIECE = 16 * 1024
# Every fourth piece, then those halfway between, then the rest.
_ROUNDS = (slice(0, None, 4), slice(2, None, 4), slice(1, None, 2))
# So many independent keys put a partition's size within about 6% of its share.
_ENOUGH_KEYS_PER_REDUCER = 300

_Piece = tuple[TaskSplits, float]


@dataclass(frozen=True, slots=True)
class Sample(Work):
    """Samples the pairs that `source` and then `operators` give, and leaves the boundaries as its summary."""

    source: FileSource
    operators: tuple[Operator, ...] = ()

    def run(self, attempt: RunningAttempt) -> None:
        attempt.products.summaries[0] = _boundaries(attempt, self)


@dataclass(frozen=True, slots=True)
class SamplingSink(Sink):
    """Pairs go to the task's own partition of the shuffle numbered `shuffle`.

    Some of their keys go to the shuffle numbered `samples`, each with how many keys it stands for.
    """

    shuffle: int
    samples: int

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        shuffles, kept = attempt.spec.shuffles, _Thinning(self.budget_bytes(attempt))
        for block in filter(len, stream.blocks()):
            kept.add(block.keys)
            with attempt.doing("spilling"):
                append_segments(attempt, sum(shuffles[: self.shuffle]) + attempt.run.assignment.number, block)
            del block  # Free it before the next one is made.
        if kept.parts:
            sample = keys.concat(kept.parts)
            weights = pa.array(np.full(len(sample), float(kept.step)))
            append_segments(attempt, sum(shuffles[: self.samples]), Block(sample, weights))

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        share_bytes = min(_SAMPLE_BYTES // max(attempt.spec.tasks, 8), attempt.run.settings.budget_bytes // 4)
        return max(share_bytes, 1024)


@dataclass(frozen=True, slots=True)
class SampleOfKept(Work):
    """Chooses the boundaries from the keys that `SamplingSink`s have sent, and leaves them as its summary."""

    def run(self, attempt: RunningAttempt) -> None:
        if blocks := list(spill.read(attempt.segments(range(len(attempt.run.inputs))))):
            sample = Block.concat(blocks)
            boundaries = partition.choose_boundaries(
                sample.keys, sample.values.to_numpy(), attempt.spec.reducers
            )
            attempt.products.summaries[0] = boundaries


@dataclass(frozen=True, slots=True)
class KeptPairs(Source):
    """What a `SamplingSink` has kept."""

    @contextmanager
    def open(self, attempt: RunningAttempt, budget_bytes: int) -> Iterator[Stream]:
        segments = attempt.segments([0])
        yield BlockStream(lambda: attempt.timed("reading", spill.read(segments)))
        attempt.products.input_bytes += sum(segment.length for segment in segments)


def _boundaries(attempt: RunningAttempt, work: Sample) -> bytes:
    """Map small pieces from all over the input, each standing for `weight` times its own keys.

    Pieces have to be many where neighbouring keys are alike. A well-mixed input needs only some of them.
    """
    run, reducers = attempt.run, attempt.spec.reducers
    pieces: list[_Piece] = pickle.loads(run.assignment.splits)
    # With many reducers, the sample grows as far as the budget lets it.
    room_bytes = min(_KEPT_BYTES_PER_PIECE * len(pieces), run.settings.budget_bytes // 2)
    share_bytes = max(_SAMPLE_BYTES, room_bytes) // len(pieces)
    stretches = [weight * sum(split.size_bytes for _, split in splits) for splits, weight in pieces]
    # Some pieces may go unread only if none stands for more than an eighth of a reducer's share.
    may_stop = 8 * reducers * max(stretches) <= sum(stretches)
    found: list[_Sample] = []
    for chosen in _ROUNDS:
        found += _samples_of(attempt, work, list(enumerate(pieces))[chosen], share_bytes)
        samples = tuple(each.keys for each in found)
        sizes = np.array(list(map(len, samples)))
        enough = may_stop and sizes.sum() >= _ENOUGH_KEYS_PER_REDUCER * reducers
        if enough and chosen is not _ROUNDS[-1] and _is_mixed(samples):
            break
    if not sizes.any():
        failed = [each for each in found if each.error]
        if 2 * len(failed) > len(pieces) and (error := failed[0].error):
            attempt.blamed = failed[0].mark
            raise error  # With no boundaries, one reducer would get everything.
        return b""
    sample = keys.concat(list(filter(len, samples)))
    weights = np.repeat([each.weight for each in found], sizes)
    return partition.choose_boundaries(sample, weights, reducers)


class _Sample(NamedTuple):
    """Some of a piece's keys, each standing for `weight`. An `error` at `mark` may have cut them short."""

    keys: pa.Array
    weight: float
    is_whole: bool
    error: Exception | None
    mark: Mark | None


def _samples_of(
    attempt: RunningAttempt, work: Sample, pieces: list[tuple[int, _Piece]], limit_bytes: int
) -> list[_Sample]:
    """A piece is tried as often as a map task would try its records, so a passing fault moves no boundary.

    One that still fails has a bad record, which the map task that meets it will report or skip.
    """
    samples: dict[int, _Sample] = {}
    for _ in range(2 if is_skipping(attempt) else max(2, attempt.run.settings.max_attempts)):
        for number, piece in pieces:
            if number not in samples or not samples[number].is_whole:
                with attempt.progress.seeding.for_task(f"piece {number}"):
                    samples[number] = _sample_of(attempt, work, *piece, limit_bytes)
    return list(samples.values())


def _sample_of(
    attempt: RunningAttempt, work: Sample, splits: TaskSplits, weight: float, limit_bytes: int
) -> _Sample:
    kept, reading = _Thinning(limit_bytes), SplitReader(attempt, work.source.feeds, splits)
    failure, mark = None, None
    try:
        with attempt.cleanup:
            for block in through(work.operators, attempt, reading.stream()).blocks():
                kept.add(block.keys)
                # A piece that cannot be cut small, such as a gzip file, is judged by its beginning.
                read = reading.fraction()
                if read * reading.input_bytes > 2 * limit_bytes:
                    weight /= read
                    break
    except MachineError, ImportError:
        raise
    except Exception as error:
        failure, mark = error, attempt.blamed or reading.mark()
    except EnoughFound:
        pass
    is_whole = not (failure or attempt.suspects)
    attempt.suspects, attempt.skipped, attempt.blamed = [], [], None
    found = keys.concat(kept.parts) if kept.parts else pa.nulls(0)
    return _Sample(found, weight * kept.step, is_whole, failure, mark)


def _is_mixed(samples: tuple[pa.Array, ...]) -> bool:
    """Whether every piece has a fair part of its keys in each quarter of the order of them all."""
    sizes = np.array(list(map(len, samples)))
    if not sizes.all():
        return False
    order = sort_order(keys.comparable(keys.concat(samples)))
    cells = np.repeat(4 * np.arange(len(sizes)), sizes)[order] + 4 * np.arange(len(order)) // len(order)
    return bool((16 * np.bincount(cells, minlength=4 * len(sizes)) >= np.repeat(sizes, 4)).all())


class _Thinning:
    """Every `step`-th key of a stream, the step doubling to stay within a size."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._seen = self._size_bytes = 0
        self.parts: list[pa.Array] = []
        self.step = 1

    def add(self, column: pa.Array) -> None:
        part = column.take(np.arange(-self._seen % self.step, len(column), self.step))
        self._seen += len(column)
        if len(part):
            self.parts.append(part)
            self._size_bytes += columns.size_bytes(part) + 64 * len(part)
        while self._size_bytes > self._limit_bytes and len(whole := keys.concat(self.parts)) > 1:
            self.parts = [whole.take(np.arange(0, len(whole), 2))]
            self.step, self._size_bytes = 2 * self.step, self._size_bytes // 2
