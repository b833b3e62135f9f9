"""A map task, and the sampling that comes before the maps of a range-partitioned job."""

import pickle
from contextlib import suppress

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.protocol.attempts import Outcome
from asyncmr.protocol.slot import Finished
from asyncmr.shuffle import keys, partition
from asyncmr.task.attempt import Attempt
from asyncmr.task.bad_records import EnoughFound
from asyncmr.task.map_output import MapOutput
from asyncmr.task.mapping import Mapping
from asyncmr.task.program import TaskSplits
from asyncmr.task.writing import write_batches, write_records

_SAMPLE_BYTES = 16 * 2**20


def run_map(attempt: Attempt) -> Finished:
    mapping = Mapping(attempt, pickle.loads(attempt.run.assignment.splits))
    input_bytes = mapping.input.input_bytes
    if attempt.job.reduce is None:
        if mapping.is_columnar:
            part = write_batches(attempt, mapping.output_batches())
        else:
            part = write_records(attempt, mapping.output_records())
        attempt.count("map_output_records", part.records)
        return Finished(Outcome("done", files=(part,), input_bytes=input_bytes, output_bytes=part.size_bytes))
    output = MapOutput(attempt)
    for block in mapping.blocks():
        output.add(block)
    return output.finish(input_bytes)


def run_sample(attempt: Attempt) -> Outcome:
    """Map small pieces from all over the input, each standing for `weight` times its own keys."""
    pieces: list[tuple[TaskSplits, float]] = pickle.loads(attempt.run.assignment.splits)
    share_bytes = _SAMPLE_BYTES // max(len(pieces), 1)
    samples, weights = [], []
    for splits, weight in pieces:
        kept, mapping = _Thinning(share_bytes), Mapping(attempt, splits)
        # What fails here fails again in a map task, which reports or skips it.
        with suppress(Exception, EnoughFound):
            for block in mapping.blocks():
                kept.add(block.keys)
                # A piece that cannot be cut small, such as a gzip file, is judged by its beginning.
                read = mapping.input.fraction()
                if read * mapping.input.input_bytes > 2 * share_bytes:
                    weight /= read
                    break
        attempt.suspects.clear()
        samples += kept.parts
        weights += [np.full(len(part), weight * kept.step) for part in kept.parts]
    if not samples:
        return Outcome("done")
    boundaries = partition.choose_boundaries(
        keys.concat(samples), np.concatenate(weights), attempt.run.reducers
    )
    return Outcome("done", boundaries=boundaries)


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
