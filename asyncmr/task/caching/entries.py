"""What the cache holds for one task, and reading it back."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

import xxhash

from asyncmr.errors import InputError
from asyncmr.formats.ranges import expect, stored_pieces
from asyncmr.process import progress
from asyncmr.storage import store_for
from asyncmr.storage.cache import CacheFolder, DamagedEntry
from asyncmr.storage.local import LocalStore
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.fingerprints import Observation
from asyncmr.wire.messages import Malformed, Message, unpack

READ_BYTES = 2**20


class Extent(Message, frozen=True, array_like=True):
    """Bytes in one of an entry's `sources`, which is given by its index, and their XXH3-64."""

    source: int
    offset: int
    length: int
    checksum: int


class KeptSegment(Message, frozen=True, array_like=True):
    """`partition` counts from `TaskShape.first_partitions`."""

    shuffle: int
    partition: int
    extent: Extent


class CacheEntry(Message, frozen=True):
    """`id` differs each time that an entry is saved. `files` has the data of each of `outcome.files`.

    A source is a file of data, as the places where it may be: a name in the cache, or a whole path.
    `divisions` are those of the shape in which `segments` were written.
    """

    id: str
    outcome: Outcome
    observations: tuple[Observation, ...] = ()
    divisions: tuple[str, ...] = ()
    sources: tuple[tuple[str, ...], ...] = ()
    segments: tuple[KeptSegment, ...] = ()
    files: tuple[Extent, ...] = ()

    @property
    def own_files(self) -> list[str]:
        """The names of its data in the cache."""
        return [place for places in self.sources for place in places if "/" not in place]


def read_entry(cache: CacheFolder, key: str) -> CacheEntry | None:
    """Raises `DamagedEntry`."""
    try:
        return None if (note := cache.read(key, "entry")) is None else unpack(note, CacheEntry)
    except Malformed as error:
        raise DamagedEntry from error


class EntryData(ExitStack):
    """Reads an entry's extents, and raises `DamagedEntry` if one is missing or wrong.

    Files in `scratch` are on this machine's disk, even where other paths mean the client's.
    """

    def __init__(self, cache: CacheFolder, entry: CacheEntry, scratch: str | None = None) -> None:
        super().__init__()
        self._cache, self._sources, self._scratch = cache, entry.sources, scratch
        self._open: tuple[int, BinaryIO] | None = None

    def pieces(self, extent: Extent) -> Iterator[bytes]:
        """They are known to be right only once the last has been read."""
        checksum = xxhash.xxh3_64()
        try:
            stream = self._stream(extent.source)
            stream.seek(extent.offset)
            for piece in stored_pieces(stream, extent.length, READ_BYTES):
                checksum.update(piece)
                progress.current.steps += 1
                yield piece
        except (OSError, InputError) as error:
            raise DamagedEntry from error
        if checksum.intdigest() != extent.checksum:
            raise DamagedEntry

    def _stream(self, source: int) -> BinaryIO:
        if self._open is None or self._open[0] != source:
            self.close()
            self._open = source, self._first_found(self._sources[source])
        return self._open[1]

    def _first_found(self, places: tuple[str, ...]) -> BinaryIO:
        for place in places:
            path = place if "/" in place else self._cache.path_of(place)
            store = (
                LocalStore() if self._scratch and path.startswith(f"{self._scratch}/") else store_for(path)
            )
            if file := store.stat(path):
                stream = self.enter_context(store.open(file))
                expect(stream, file.size_bytes)
                return stream
        raise DamagedEntry
