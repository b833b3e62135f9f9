"""Cuts a file into byte ranges without making them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, overload

from asyncmr.formats import compression
from asyncmr.formats.base import Split
from asyncmr.storage import File


@dataclass(frozen=True, slots=True)
class ByteRanges(Sequence[Split]):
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
    """One split, whose work allows for what a compressed file grows to."""
    growth = compression.TYPICAL_RATIO if compression.of_path(file.path) else 1
    return [Split(file, 0, file.size_bytes, file.size_bytes * growth)]


def byte_ranges(file: File, step_bytes: int, detail: Any = None) -> Sequence[Split]:
    if file.size_bytes <= step_bytes or compression.of_path(file.path):
        return whole(file)
    return ByteRanges(file, range(0, file.size_bytes, step_bytes), detail)


def pieces(stream: BinaryIO, split: Split, count_bytes: int, piece_bytes: int) -> Iterator[bytes]:
    """The stream's next `count_bytes`, or all that a compressed file holds, in pieces up to `piece_bytes`."""
    if codec := compression.of_path(split.path):
        yield from compression.decompress(stream, codec, split.path, piece_bytes) if count_bytes else ()
        return
    expect(stream, count_bytes)
    while count_bytes > 0 and (piece := stream.read(min(piece_bytes, count_bytes))):
        count_bytes -= len(piece)
        yield piece


def expect(stream: BinaryIO, count_bytes: int) -> None:
    """Tell a stream that reads ahead how far to go."""
    if hint := getattr(stream, "expect", None):
        hint(count_bytes)
