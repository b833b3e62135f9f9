"""Stages an attempt's parts of the output, and its side files."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from typing import Any, BinaryIO, cast

from msgspec.structs import replace

from asyncmr import columns
from asyncmr.errors import ContractError, InputError
from asyncmr.formats.base import Batch
from asyncmr.formats.hive.writing import Folders
from asyncmr.formats.layout import Partitioned
from asyncmr.formats.table_writer import TableWriter
from asyncmr.output.staging import EXTRA, StagedStream
from asyncmr.process import progress
from asyncmr.task import partitioning
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.evidence import Evidence, digest_of, file_writer
from asyncmr.task.file_sizes import FileCutter
from asyncmr.wire.attempts import Outcome, StagedFile

_MAX_FILES = 100_000

_Content = Callable[[Callable[[], int]], Iterator[Any]]
"""Gives a file's records or batches. It is passed a function that tells the file's size so far."""


class TimedStream(StagedStream):
    def __init__(self, attempt: RunningAttempt, staged: str) -> None:
        order = attempt.run.assignment
        super().__init__(attempt.run.output, order.job, f"{order.id}-{staged}")
        self._attempt = attempt

    def write(self, data: Any) -> int:
        with self._attempt.stage("writing"):
            progress.current.steps += 1
            return super().write(data)

    def finish(self, name: str, records: int) -> StagedFile:
        with self._attempt.stage("writing"):
            return super().finish(name, records)


def write_records(attempt: RunningAttempt, records: Iterator[Any]) -> Outcome:
    parts, writer = _Parts(attempt), attempt.program.writer
    if parts.folders:
        blocks = attempt.timed("user code", partitioning.blocks_of_records(parts.folders, records))
        parts.add_partitions(blocks)
    elif writer.max_file_bytes:
        with attempt.stage("writing"):
            parts.add("", attempt.timed("user code", columns.collect_records(records)))
    else:
        parts.add_file(parts.name(""), lambda _: records, of_batches=False)
    return parts.outcome()


def write_batches(attempt: RunningAttempt, batches: Iterator[Batch]) -> Outcome:
    parts, batches = _Parts(attempt), attempt.timed("user code", batches)
    with attempt.stage("writing"):
        if parts.folders:
            parts.add_partitions(partitioning.blocks_of_batches(parts.folders, batches))
        else:
            parts.add("", batches)
    return parts.outcome()


class _Parts:
    """A task has one, or one for each partition that it has rows for, or more with `max_file_bytes`."""

    def __init__(self, attempt: RunningAttempt) -> None:
        given = attempt.program.writer
        self._attempt, self._writer = attempt, file_writer(given)
        self.folders = Folders(given) if isinstance(given, Partitioned) and given.partition_by else None
        self._cutter = FileCutter(self._writer, given.max_file_bytes) if given.max_file_bytes else None
        self._files: list[StagedFile] = []
        self._descriptions: dict[str, bytes] = {}
        self._evidence: dict[bytes, None] = {}
        attempt.counts["output_records"] = 0

    def name(self, folder: str, number: int | None = None) -> str:
        run = self._attempt.run
        stem = f"part-{run.assignment.number:0{run.part_digits}}" + (
            "" if number is None else f"-{number:05}"
        )
        return os.path.join(folder, stem + self._writer.extension)

    def add_partitions(self, blocks: Iterable[Any]) -> None:
        with self._attempt.stage("writing"):
            for folder, batches in partitioning.by_folder(self._attempt, blocks):
                self.add(folder, batches)

    def add(self, folder: str, batches: Iterator[Batch]) -> None:
        if (cutter := self._cutter) is None:
            self.add_file(self.name(folder), lambda _: batches, of_batches=True)
            return
        cutter.start(batches)
        for number in count():
            self.add_file(self.name(folder, number), cutter.next_file, of_batches=True)
            cutter.finished(self._files[-1].size_bytes)
            if not cutter.has_more():
                return

    def add_file(self, name: str, content: _Content, of_batches: bool) -> None:
        if len(self._files) == _MAX_FILES:
            raise InputError(f"a task may write {_MAX_FILES:,} files: raise max_file_bytes=")
        attempt, writer, schema = self._attempt, self._writer, ""
        before, first_number = attempt.counts["output_records"], next(attempt.record_numbers)
        with TimedStream(attempt, f"part-{len(self._files)}") as stream:
            file = cast(BinaryIO, stream)
            if isinstance(writer, TableWriter):
                with writer.part(file, attempt.run.scratch) as table:
                    source = self._counted(content(lambda: table.size_bytes), of_batches)
                    for each in source if of_batches else ():
                        table.add_batch(each)
                    table.add_records(source)
                self._descriptions[schema := digest_of(table.description)] = table.description
                self._evidence[table.evidence] = None
            else:
                source = self._counted(content(stream.tell), of_batches)
                if not of_batches:
                    writer.write(source, file)
                elif (written := writer.write_batches(source, file)) is not None:
                    attempt.counts["output_records"] = before + written
            for _ in source:
                raise ContractError(
                    f"the writer {type(writer).__name__} returned before the last record: write them all"
                )
            attempt.count("output_records", next(attempt.record_numbers) - first_number - 1)
            finished = stream.finish(name, int(attempt.counts["output_records"] - before))
        self._files.append(replace(finished, schema=schema))

    def _counted(self, items: Iterator[Any], of_batches: bool) -> Iterator[Any]:
        """Records are counted by drawing a number for each, which runs no Python code."""
        return map(self._count_batch, items) if of_batches else compress(items, self._attempt.record_numbers)

    def _count_batch(self, batch: Batch) -> Batch:
        self._attempt.count("output_records", len(batch))
        return batch

    def outcome(self) -> Outcome:
        outcome, evidence = Outcome("done"), Evidence(descriptions=self._descriptions)
        if isinstance(self._writer, TableWriter):
            evidence.of_files = self._writer.merged(list(self._evidence))
        if self.folders:
            evidence.partitions = self.folders.types
        if any(self._descriptions) or (self.folders and self._files):
            outcome = evidence.outcome(self._attempt.program.writer)
        size_bytes = sum(file.size_bytes for file in self._files)
        return replace(outcome, files=tuple(self._files), output_bytes=size_bytes)


def stage_side_files(attempt: RunningAttempt) -> list[StagedFile]:
    task, own_folder, staged = attempt.progress.task, attempt.progress.folder, list[StagedFile]()
    for folder, _, names in sorted(os.walk(own_folder)):
        for name in sorted(names):
            path = os.path.join(folder, name)
            with open(path, "rb") as source, TimedStream(attempt, f"extra-{len(staged)}") as stream:
                shutil.copyfileobj(source, stream)
                target = f"{EXTRA}/{task.phase}-{task.number:05}/{os.path.relpath(path, own_folder)}"
                staged.append(stream.finish(target, 0))
    return staged
