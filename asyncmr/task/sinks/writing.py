"""Stages an attempt's parts of the output, and its side files."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, BinaryIO, cast

from msgspec.structs import replace

from asyncmr import columns
from asyncmr.errors import ContractError, InputError
from asyncmr.formats.base import Batch
from asyncmr.formats.hive.writing import FolderChooser
from asyncmr.formats.layout import Partitioned, partition_columns
from asyncmr.formats.table_writer import TableWriter
from asyncmr.output.staging import EXTRA, StagedStream
from asyncmr.process import progress
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.program import Sink
from asyncmr.task.sinks import partitioning
from asyncmr.task.sinks.evidence import Evidence, digest_of, file_writer
from asyncmr.task.sinks.file_sizes import FileCutter
from asyncmr.task.sinks.writer_errors import WatchedWriter
from asyncmr.task.streams import ColumnStream, RecordStream, Stream
from asyncmr.wire.attempts import StagedFile, Written
from asyncmr.wire.stages import StageSpec

_MAX_FILES = 100_000

_Content = Callable[[Callable[[], int]], Iterator[Any]]
"""Gives a file's records or batches. It is passed a function that tells the file's size so far."""


class TimedStream(StagedStream):
    def __init__(self, attempt: RunningAttempt, kind: str = "part") -> None:
        assignment = attempt.run.assignment
        super().__init__(
            attempt.run.output, assignment.job, f"{assignment.id}-{kind}-{attempt.files_staged[kind]}"
        )
        attempt.files_staged[kind] += 1
        self._attempt = attempt

    def write(self, data: Any) -> int:
        with self._attempt.doing("writing"):
            progress.current.steps += 1
            return super().write(data)

    def finish(self, name: str, records: int) -> StagedFile:
        with self._attempt.doing("writing"):
            return super().finish(name, records)


@dataclass(frozen=True, slots=True)
class OutputSink(Sink):
    """Writes to the job's output numbered `output`. `place` numbers it among its stage's output sinks.

    `role` is what an error calls a dataset's writer. A job's errors are put down to its function.
    """

    output: int = 0
    place: int = 0
    role: str = ""

    def take(self, attempt: RunningAttempt, stream: Stream) -> None:
        if not self.role:
            self._write(attempt, stream)
            return
        watched = WatchedWriter(attempt, file_writer(attempt.writers[self.output]), self.role, stream)
        try:
            self._write(
                attempt,
                ColumnStream(watched.batches) if stream.is_columnar else RecordStream(watched.records),
            )
        except Exception as error:
            watched.blame(error)
            raise

    def _write(self, attempt: RunningAttempt, stream: Stream) -> None:
        parts, before = _Parts(attempt, self), attempt.counts.setdefault("output_records", 0)
        if stream.is_columnar:
            parts.add_batches(attempt.timed("user code", stream.batches()))
        else:
            parts.add_records(stream.records())
        attempt.products.written.append(parts.written())
        if not attempt.spec.reduces:
            attempt.count("map_output_records", int(attempt.counts["output_records"] - before))

    def budget_bytes(self, attempt: RunningAttempt) -> int:
        """The rows of a partitioned table are sorted by their folder."""
        return (
            attempt.run.settings.budget_bytes // 4 if partition_columns(attempt.writers[self.output]) else 0
        )


def part_stem(number: int, spec: StageSpec) -> str:
    return f"part-{number:0{spec.part_digits}}"


def side_folder(task: int, spec: StageSpec) -> str:
    return f"{EXTRA}/{spec.name}-{task:05}"


class _Parts:
    """Writes a task's files of one output.

    There is one, or one for each Hive partition that it has rows for, or more with `max_file_bytes`.
    """

    def __init__(self, attempt: RunningAttempt, sink: OutputSink) -> None:
        self._sink = sink
        self._number = attempt.spec.first_parts[sink.place] + attempt.run.assignment.number
        self._given_writer = given = attempt.writers[sink.output]
        self._attempt, self._writer = attempt, file_writer(given)
        self.folders = FolderChooser(given) if isinstance(given, Partitioned) and given.partition_by else None
        self._cutter = FileCutter(self._writer, given.max_file_bytes) if given.max_file_bytes else None
        self._files: list[StagedFile] = []
        self._descriptions: dict[str, bytes] = {}
        self._evidence: dict[bytes, None] = {}

    def add_records(self, records: Iterator[Any]) -> None:
        attempt = self._attempt
        if self.folders:
            self._add_partitions(
                attempt.timed("user code", partitioning.blocks_of_records(self.folders, records))
            )
        elif self._cutter:
            with attempt.doing("writing"):
                self.add("", attempt.timed("user code", columns.collect_records(records)))
        else:
            self.add_file(self.name(""), lambda _: records, of_batches=False)

    def add_batches(self, batches: Iterator[Batch]) -> None:
        with self._attempt.doing("writing"):
            if self.folders:
                self._add_partitions(partitioning.blocks_of_batches(self.folders, batches))
            else:
                self.add("", batches)

    def name(self, folder: str, piece: int | None = None) -> str:
        stem = part_stem(self._number, self._attempt.spec)
        if piece is not None:
            stem += f"-{piece:05}"
        return os.path.join(folder, stem + self._writer.extension)

    def _add_partitions(self, blocks: Iterable[Any]) -> None:
        attempt = self._attempt
        with attempt.doing("writing"):
            for folder, batches in partitioning.by_folder(attempt, blocks, self._sink.budget_bytes(attempt)):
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
        before, tallied = attempt.counts["output_records"], attempt.records_written.count
        with TimedStream(attempt) as stream:
            file = cast(BinaryIO, stream)
            if isinstance(writer, TableWriter):
                with writer.open_table(file, attempt.run.scratch) as table:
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
            attempt.count("output_records", attempt.records_written.count - tallied)
            finished = stream.finish(name, int(attempt.counts["output_records"] - before))
        self._files.append(replace(finished, schema=schema))

    def _counted(self, items: Iterator[Any], of_batches: bool) -> Iterator[Any]:
        return map(self._count_batch, items) if of_batches else self._attempt.records_written.counting(items)

    def _count_batch(self, batch: Batch) -> Batch:
        self._attempt.count("output_records", len(batch))
        return batch

    def written(self) -> Written:
        written, evidence = Written(), Evidence(descriptions=self._descriptions)
        if isinstance(self._writer, TableWriter):
            evidence.of_files = self._writer.merge_evidence(list(self._evidence))
        if self.folders:
            evidence.partitions = self.folders.types
        if any(self._descriptions) or (self.folders and self._files):
            written = evidence.conclusion(self._given_writer)
        sink, files = self._sink, tuple(self._files)
        return replace(written, output=sink.output, place=sink.place, part=self._number, files=files)


def stage_side_files(attempt: RunningAttempt) -> list[StagedFile]:
    number, own_folder, staged = attempt.run.assignment.number, attempt.progress.folder, list[StagedFile]()
    for folder, _, names in sorted(os.walk(own_folder)):
        for name in sorted(names):
            path = os.path.join(folder, name)
            with open(path, "rb") as source, TimedStream(attempt, "extra") as stream:
                shutil.copyfileobj(source, stream)
                target = f"{side_folder(number, attempt.spec)}/{os.path.relpath(path, own_folder)}"
                staged.append(stream.finish(target, 0))
    return staged
