"""Stages an attempt's part of the output, and its side files."""

import os
import shutil
from collections.abc import Iterator
from itertools import compress
from typing import Any, BinaryIO, cast

from asyncmr.columns.activity import Activity
from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch
from asyncmr.output.staging import EXTRA, StagedStream
from asyncmr.protocol.attempts import StagedFile
from asyncmr.task.attempt import Attempt


class _TimedStream(StagedStream):
    def __init__(self, attempt: Attempt, staged: str) -> None:
        super().__init__(
            attempt.run.output, attempt.run.assignment.job, f"{attempt.run.assignment.id}-{staged}"
        )
        self._attempt = attempt

    def write(self, data: Any) -> int:
        with self._attempt.stage("writing"):
            Activity.steps += 1
            return super().write(data)

    def finish(self, name: str, records: int) -> StagedFile:
        with self._attempt.stage("writing"):
            return super().finish(name, records)


def write_records(attempt: Attempt, records: Iterator[Any]) -> StagedFile:
    numbers = attempt.record_numbers
    with _TimedStream(attempt, "part") as stream:
        attempt.program.writer.write(compress(records, numbers), cast(BinaryIO, stream))
        attempt.count("output_records", next(numbers) - 1)
        return _finish_part(attempt, stream, records)


def write_batches(attempt: Attempt, batches: Iterator[Batch]) -> StagedFile:
    def counted() -> Iterator[Batch]:
        for batch in attempt.timed("user code", batches):
            attempt.count("output_records", len(batch))
            yield batch

    with _TimedStream(attempt, "part") as stream, attempt.stage("writing"):
        written = attempt.program.writer.write_batches(source := counted(), cast(BinaryIO, stream))
        if written is not None:
            attempt.counts["output_records"] = written
        return _finish_part(attempt, stream, source)


def _finish_part(attempt: Attempt, stream: StagedStream, source: Iterator[Any]) -> StagedFile:
    writer, run = attempt.program.writer, attempt.run
    for _ in source:
        raise ContractError(
            f"the writer {type(writer).__name__} returned before the last record: write them all"
        )
    name = f"part-{run.assignment.number:0{run.part_digits}}{writer.extension}"
    return stream.finish(name, int(attempt.counts.get("output_records", 0)))


def stage_side_files(attempt: Attempt) -> list[StagedFile]:
    task, staged = attempt.task, list[StagedFile]()
    for folder, _, names in sorted(os.walk(task._folder)):
        for name in sorted(names):
            path = os.path.join(folder, name)
            with open(path, "rb") as source, _TimedStream(attempt, f"extra-{len(staged)}") as stream:
                shutil.copyfileobj(source, stream)
                target = f"{EXTRA}/{task.phase}-{task.number:05}/{os.path.relpath(path, task._folder)}"
                staged.append(stream.finish(target, 0))
    return staged
