"""A map task: into the shuffle or, in a map-only job, straight into the output."""

import pickle

from msgspec.structs import replace

from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.map_output import MapOutput
from asyncmr.task.mapping import Mapping
from asyncmr.task.writing import write_batches, write_records
from asyncmr.wire.execution import Finished


def run_map(attempt: RunningAttempt) -> Finished:
    mapping = Mapping(attempt, pickle.loads(attempt.run.assignment.splits))
    input_bytes = mapping.input.input_bytes
    if attempt.job.reduce is None:
        if mapping.is_columnar:
            written = write_batches(attempt, mapping.output_batches())
        else:
            written = write_records(attempt, mapping.output_records())
        attempt.count("map_output_records", int(attempt.counts["output_records"]))
        return Finished(replace(written, input_bytes=input_bytes))
    output = MapOutput(attempt)
    for block in mapping.blocks():
        output.add(block)
        del block  # It may be large, and so may the next.
    return output.finish(input_bytes)


def rehearse_map(attempt: RunningAttempt) -> None:
    Mapping(attempt, pickle.loads(attempt.run.assignment.splits)).rehearse()
