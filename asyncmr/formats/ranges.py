"""Cuts a file into splits by byte range, and reads the bytes of a split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO, overload

from asyncmr.formats import compression, signatures
from asyncmr.formats.base import Split
from asyncmr.storage import File


@dataclass(frozen=True, slots=True)
class ByteRanges(Sequence[Split]):
    """Splits of equal size, each made on demand: sampling cuts a file into very many and reads a few."""

    file: File
    starts: range
    detail: Any = None

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> Split: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Split]: ...
    def __getitem__(self, index: int | slice) -> Split | Sequence[Split]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        start = self.starts[index]
        end = min(start + self.starts.step, self.file.size_bytes)
        return Split(self.file, start, end, end - start, detail=self.detail)


def whole(file: File) -> list[Split]:
    """The file as one split. If it is compressed, its `size_bytes` is a guess at the decompressed size."""
    growth = compression.TYPICAL_RATIO if compression.of_path(file.path) else 1
    return [Split(file, 0, file.size_bytes, file.size_bytes * growth)]


def byte_ranges(file: File, step_bytes: int, detail: Any = None) -> Sequence[Split]:
    if file.size_bytes <= step_bytes or compression.of_path(file.path):
        return whole(file)
    return ByteRanges(file, range(0, file.size_bytes, step_bytes), detail)


def is_whole(split: Split) -> bool:
    return split.start == 0 and split.end >= split.file.size_bytes


def of_text(split: Split) -> Split:
    """The split to really read, in place of a planned split of a text file.

    The client cuts files without opening them. If one turns out to be compressed, despite its name, it
    cannot be read in parts: its first split gets all of it, and the others get nothing.
    """
    if is_whole(split) or not is_compressed_text(split.file):
        return split
    size_bytes = split.file.size_bytes
    return Split(split.file, size_bytes if split.start else 0, size_bytes, split.size_bytes)


@lru_cache(maxsize=16)
def is_compressed_text(file: File) -> bool:
    """Looks at the file's first bytes, and refuses it if they show that it is not text at all."""
    with Split(file, 0, 0, 0).open() as stream:
        head = stream.read(signatures.HEAD_BYTES)
    if compression.of_head(head):
        return True
    signatures.refuse_other_than_text(file.path, head)
    return False


def contents(stream: BinaryIO, file: File, piece_bytes: int) -> Iterator[bytes]:
    """All that a file holds, decompressed if its first bytes or its name call for that."""
    expect(stream, file.size_bytes)
    head = stream.read(signatures.HEAD_BYTES)
    stream.seek(0)
    if head and (codec := compression.of_head(head) or compression.of_path(file.path)):
        return compression.decompress(stream, codec, file.path, piece_bytes)
    return stored_pieces(stream, file.size_bytes, piece_bytes)


def text_contents(stream: BinaryIO, file: File, piece_bytes: int) -> Iterator[bytes]:
    """Like `contents`, but refuses a file that is recognizably not text."""
    rest = contents(stream, file, piece_bytes)
    first: list[bytes] = []
    while sum(map(len, first)) < signatures.HEAD_BYTES and (piece := next(rest, b"")):
        first.append(piece)
    signatures.refuse_other_than_text(file.path, b"".join(first))
    return chain(first, rest)


def pieces(stream: BinaryIO, split: Split, count_bytes: int, piece_bytes: int) -> Iterator[bytes]:
    """The next `count_bytes` of a binary file, or all of it decompressed if its name says so.

    Binary records may start with any bytes, so the first bytes cannot show that it is compressed.
    """
    if count_bytes and (codec := compression.of_path(split.path)):
        return compression.decompress(stream, codec, split.path, piece_bytes)
    return stored_pieces(stream, count_bytes, piece_bytes)


def stored_pieces(stream: BinaryIO, count_bytes: int, piece_bytes: int) -> Iterator[bytes]:
    """The stream's next `count_bytes`, in pieces up to `piece_bytes`."""
    expect(stream, count_bytes)
    while count_bytes > 0 and (piece := stream.read(min(piece_bytes, count_bytes))):
        count_bytes -= len(piece)
        yield piece


def expect(stream: BinaryIO, count_bytes: int) -> None:
    """Tell a stream from an object store how much will be read, so that it fetches that much ahead."""
    if hint := getattr(stream, "expect", None):
        hint(count_bytes)
