"""Makes the entry of an attempt that has succeeded."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from operator import attrgetter

from msgspec.structs import replace

from asyncmr.output.staging import staging_folder
from asyncmr.storage import is_url, store_for
from asyncmr.storage.cache import CacheFolder, DamagedEntry
from asyncmr.task.caching.entries import CacheEntry, EntryData, Extent, KeptSegment, read_entry
from asyncmr.task.caching.shapes import TaskShape
from asyncmr.wire.attempts import Outcome, StagedFile
from asyncmr.wire.caching import CachePlace
from asyncmr.wire.execution import SPILLED_ROW, Finished, RunAttempt, spill_path
from asyncmr.wire.fingerprints import Observation
from asyncmr.wire.messages import pack


def save(run: RunAttempt, shape: TaskShape, finished: Finished, observations: Sequence[Observation]) -> None:
    """Raises `OSError` or `DamagedEntry` if the cache cannot be written, or the attempt's files read."""
    place = run.settings.cache
    assert place is not None
    cache, key = CacheFolder(place.path), shape.key
    entry = _entry_in_place(run, place, shape, finished, tuple(observations))
    if place.copies:
        entry = _with_copied_data(cache, key, entry, run.scratch)
    elif place.links:
        entry = _with_linked_files(place, key, entry, run.scratch)
    replaced = None
    with suppress(DamagedEntry):
        replaced = read_entry(cache, key) if place.reads else None
    cache.write(key, "entry", pack(entry))
    if replaced:
        cache.store.delete(map(cache.path_of, replaced.own_files))


def _entry_in_place(
    run: RunAttempt,
    place: CachePlace,
    shape: TaskShape,
    finished: Finished,
    observations: tuple[Observation, ...],
) -> CacheEntry:
    """An entry that points at the attempt's own spill files and parts."""
    sources: list[tuple[str, ...]] = []
    segments, files = list[KeptSegment](), list[Extent]()
    starts = list(accumulate(shape.spec.shuffles, initial=0))
    for partition, rows in groupby(SPILLED_ROW.iter_unpack(finished.spilled), lambda row: row[0]):
        shuffle = bisect_right(starts, partition) - 1
        relative = partition - shape.first_partitions[shuffle]
        segments += (KeptSegment(shuffle, relative, Extent(len(sources), *row[1:])) for row in rows)
        sources.append((spill_path(run.scratch, run.prefix, partition),))
    staging = staging_folder(run.output, run.assignment.job)
    for file, folder in _files_with_folders(run, place, finished.outcome):
        files.append(Extent(len(sources), 0, file.size_bytes, int(file.checksum.removeprefix("xxh3:"), 16)))
        sources.append((f"{staging}/{file.staged}", f"{folder}/{file.name}"))
    outcome = finished.outcome.with_tracebacks({bad.position: bad for bad in run.assignment.convictions})
    return CacheEntry(
        os.urandom(6).hex(),
        outcome,
        observations,
        shape.divisions,
        tuple(sources),
        tuple(segments),
        tuple(files),
    )


def _files_with_folders(
    run: RunAttempt, place: CachePlace, outcome: Outcome
) -> Iterator[tuple[StagedFile, str]]:
    """In the order of `outcome.files`, each with the folder that the commit will move it to."""
    for written in outcome.written:
        yield from ((file, place.folders[written.output]) for file in written.files)
    yield from ((file, run.output) for file in outcome.side_files)


def _with_copied_data(cache: CacheFolder, key: str, entry: CacheEntry, scratch: str) -> CacheEntry:
    extents = [*map(attrgetter("extent"), entry.segments), *entry.files]
    if not extents:
        return entry
    name = f"{key}-{entry.id}.data"
    _copy(EntryData(cache, entry, scratch), extents, cache.path_of(name))
    offsets = accumulate((extent.length for extent in extents), initial=0)
    moved = [replace(each, source=0, offset=offset) for each, offset in zip(extents, offsets, strict=False)]
    segments = tuple(replace(old, extent=new) for old, new in zip(entry.segments, moved, strict=False))
    return replace(entry, sources=((name,),), segments=segments, files=tuple(moved[len(segments) :]))


def _with_linked_files(place: CachePlace, key: str, entry: CacheEntry, scratch: str) -> CacheEntry:
    """The files then outlast their first names, which go when a job ends or a driver deletes a result."""
    caches = [CacheFolder(path) for path in (place.annex, place.path) if path]
    parts = {extent.source: extent for extent in entry.files}
    sources = list(entry.sources)
    for number in range(len(sources)) if place.lasts else parts:
        paths = [cache.path_of(f"{key}-{entry.id}-{number}.data") for cache in caches]
        kept = next((path for path in paths if _link(sources[number][0], path)), None)
        if kept is None and place.lasts and number in parts:
            _copy(EntryData(caches[0], entry, scratch), [parts[number]], kept := paths[0])
        if kept:
            sources[number] = (kept, *sources[number])
    return replace(entry, sources=tuple(sources))


def _link(path: str, new_path: str) -> bool:
    """It needs both on one disk."""
    if is_url(path) or is_url(new_path):
        return False
    try:
        os.link(path, new_path)
    except OSError:
        return False
    return True


def _copy(data: EntryData, extents: Sequence[Extent], path: str) -> None:
    with data, store_for(path).create(path) as copy:
        for extent in extents:
            for piece in data.pieces(extent):
                copy.write(piece)
