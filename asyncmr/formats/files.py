"""Whole files, and the members of archives, as bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asyncmr.errors import InputError
from asyncmr.formats import ranges
from asyncmr.formats.base import Batch, BuiltInFormat, ChunkReader, Split
from asyncmr.formats.limits import CHUNK_BYTES, MAX_RECORD_BYTES, too_large
from asyncmr.storage import File

if TYPE_CHECKING:
    from asyncmr.formats.archives import Archive

_RECORD_OVERHEAD_BYTES = 64


@dataclass(frozen=True, repr=False, kw_only=True)
class Files(BuiltInFormat, ChunkReader):
    """Each file is one `(path, bytes)`, and so is each member of a file named as a tar or zip archive.

    archives: False to take an archive as one file, like any other.
    """

    archives: bool = True
    max_record_bytes: int = MAX_RECORD_BYTES

    def split(self, file: File, target_bytes: int) -> Iterable[Split]:
        if archive := self._archive(file):
            return archive.splits(target_bytes)
        return [Split(file, 0, file.size_bytes, file.size_bytes)]

    def sample_splits(self, file: File, target_bytes: int) -> Iterable[Split]:
        return self.split(file, max(target_bytes, file.size_bytes // 256))

    def chunks(self, split: Split) -> Iterator[list[tuple[str, bytes]]]:
        return _gathered(self._records(split), CHUNK_BYTES)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        import pyarrow as pa

        for records in _gathered(self._records(split), target_bytes):
            paths, contents = zip(*records, strict=True)
            yield pa.record_batch({"path": paths, "bytes": pa.array(contents, pa.binary())})

    def position(self, split: Split, index: int) -> str:
        return f"member {(split.detail or 0) + index + 1}" if self._archive(split.file) else "the whole file"

    def _archive(self, file: File) -> Archive | None:
        from asyncmr.formats import archives

        return archives.of(file, self.max_record_bytes) if self.archives else None

    def _records(self, split: Split) -> Iterator[tuple[str, bytes]]:
        if archive := self._archive(split.file):
            yield from archive.members(split)
            return
        if split.file.size_bytes > self.max_record_bytes:
            raise InputError(f"{split.path}: {too_large('the file', self.max_record_bytes)}")
        with split.open() as stream:
            ranges.expect(stream, split.file.size_bytes)
            contents = stream.read(split.file.size_bytes)
        yield split.path, contents


def _gathered(records: Iterator[tuple[str, bytes]], target_bytes: int) -> Iterator[list[Any]]:
    gathered, size_bytes = [], 0
    for record in records:
        gathered.append(record)
        size_bytes += len(record[0]) + len(record[1]) + _RECORD_OVERHEAD_BYTES
        if size_bytes >= target_bytes:
            yield gathered
            gathered, size_bytes = [], 0
    if gathered:
        yield gathered
