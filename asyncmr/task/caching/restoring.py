"""Gives an entry's results the shape of the present run: as parts, as shuffle files, and as an outcome."""

import posixpath
import re
from collections.abc import Iterator

import pyarrow as pa
from msgspec.structs import replace

from asyncmr.columns import frames
from asyncmr.output.staging import StagedStream
from asyncmr.shuffle import spill
from asyncmr.shuffle.block import Block
from asyncmr.storage.cache import CacheFolder
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.caching.entries import CacheEntry, EntryData, KeptSegment
from asyncmr.task.caching.shapes import TaskShape
from asyncmr.task.products import Products
from asyncmr.task.sinks.shuffling import ShuffleBuffer, ShuffleSink
from asyncmr.task.sinks.writing import part_stem, side_folder
from asyncmr.wire.attempts import Outcome, StagedFile
from asyncmr.wire.execution import Finished, RunAttempt, spill_path
from asyncmr.wire.messages import unpack

_STEM = re.compile(r"part-\d+")


def can_take_shape(entry: CacheEntry, shape: TaskShape) -> bool:
    """Records can be divided anew by their keys, but not by their positions."""
    pairs = enumerate(zip(entry.divisions, shape.divisions, strict=True))
    return all(old == new or shuffle in shape.sinks.shuffling for shuffle, (old, new) in pairs)


def restore(attempt: RunningAttempt, cache: CacheFolder, entry: CacheEntry, shape: TaskShape) -> Finished:
    """Raises `DamagedEntry`, and may then leave files that nothing refers to."""
    attempt.products = _products_of(entry)
    with attempt.doing("reading"), EntryData(cache, entry) as data:
        for shuffle, division in enumerate(shape.divisions):
            segments = [each for each in entry.segments if each.shuffle == shuffle]
            if division == entry.divisions[shuffle]:
                _copy_segments(attempt, data, segments, shape.first_partitions[shuffle])
            else:
                _divide_anew(attempt, data, segments, shape.sinks.shuffling[shuffle])
    outcome = stage_files(attempt.run, cache, entry, shape, "reused")
    finished = attempt.products.finished(sum(shape.spec.shuffles))
    divided_anew = finished.outcome.sent if entry.divisions != shape.divisions else outcome.sent
    return replace(finished, outcome=replace(with_shuffle_of(finished.outcome, outcome), sent=divided_anew))


def shuffle_outcome(entry: CacheEntry, shape: TaskShape) -> Outcome:
    """What restoring would report of its shuffle files, for an entry that is divided as the shape is."""
    products = _products_of(entry)
    for segment in entry.segments:
        partition, extent = shape.first_partitions[segment.shuffle] + segment.partition, segment.extent
        products.segments.extend((partition, extent.offset, extent.length, extent.checksum))
    return products.finished(sum(shape.spec.shuffles)).outcome


def with_shuffle_of(shuffled: Outcome, outcome: Outcome) -> Outcome:
    return replace(
        outcome,
        digest=shuffled.digest,
        shuffle_bytes=shuffled.shuffle_bytes,
        heavy_partitions=shuffled.heavy_partitions,
    )


def stage_files(
    run: RunAttempt, cache: CacheFolder, entry: CacheEntry, shape: TaskShape, kind: str
) -> Outcome:
    """Copy the entry's parts and side files to the staging folder, under names with `kind` in them."""
    spec, numbered = shape.spec, enumerate(entry.files)

    def staged(file: StagedFile, name: str) -> StagedFile:
        index, extent = next(numbered)
        with StagedStream(run.output, run.assignment.job, f"{run.assignment.id}-{kind}-{index}") as stream:
            for piece in data.pieces(extent):
                stream.write(piece)
            return replace(stream.finish(name, file.records), schema=file.schema)

    with EntryData(cache, entry) as data:
        written = []
        for old in entry.outcome.written:
            part = spec.first_parts[old.place] + shape.number
            files = tuple(staged(file, _renamed(file.name, part_stem(part, spec))) for file in old.files)
            written.append(replace(old, output=shape.sinks.writing[old.place].output, part=part, files=files))
        own_folder = side_folder(shape.number, spec)
        side_files = tuple(
            staged(file, f"{own_folder}/{file.name.split('/', 2)[2]}") for file in entry.outcome.side_files
        )
    return replace(
        entry.outcome,
        written=tuple(written),
        side_files=side_files,
        reused=True,
        entry=(shape.key, entry.id),
    )


def _renamed(name: str, stem: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, _STEM.sub(stem, base, count=1))


def _products_of(entry: CacheEntry) -> Products:
    summary = entry.outcome.summary
    return Products(summaries=dict(unpack(summary, list[tuple[int, bytes]])) if summary else {})


def _copy_segments(
    attempt: RunningAttempt, data: EntryData, segments: list[KeptSegment], first_partition: int
) -> None:
    run = attempt.run
    for segment in segments:
        partition, extent = first_partition + segment.partition, segment.extent
        offset = spill.append_bytes(spill_path(run.scratch, run.prefix, partition), data.pieces(extent))
        attempt.products.segments.extend((partition, offset, extent.length, extent.checksum))


def _divide_anew(
    attempt: RunningAttempt, data: EntryData, segments: list[KeptSegment], sink: ShuffleSink
) -> None:
    """A key's rows were all in one partition, so they stay in order. They have been combined already."""
    buffer = ShuffleBuffer(
        attempt, ShuffleSink(sink.shuffle, sink.partition, None, False, sink.boundaries_edge)
    )
    for block in _blocks(data, segments):
        buffer.add(block)
        del block  # Free it before the next one is read.
    buffer.finish()


def _blocks(data: EntryData, segments: list[KeptSegment]) -> Iterator[Block]:
    for segment in segments:
        yield Block.of(frames.loads(pa.py_buffer(b"".join(data.pieces(segment.extent)))))
