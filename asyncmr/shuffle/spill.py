"""Blocks on a worker's disk, as checksummed segments of append-only files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from asyncmr.columns import frames
from asyncmr.errors import MachineError
from asyncmr.process import progress
from asyncmr.shuffle.block import LARGE_VALUE_BYTES, Block
from asyncmr.wire.execution import Segment

_BUFFER_BYTES = 64 * 1024


class DamagedSegment(MachineError):
    def __init__(self, segment: Segment, problem: str) -> None:
        super().__init__(f"the spill file {segment.path} {problem}")
        self.segment = segment


def append(path: str, blocks: Iterable[Block], source: int = -1) -> list[Segment]:
    """Append a segment for each block. `source` is the id of the map attempt that made them, if any.

    The file is open only during the call, so thousands of reducers do not need thousands of descriptors.
    """
    segments = []
    with _appending(path) as file:
        for block in blocks:
            offset, checksum = file.tell(), frames.dump(block.columns, file)
            progress.current.steps += 1
            segments.append(Segment(source, path, offset, file.tell() - offset, checksum))
    return segments


def append_bytes(path: str, pieces: Iterable[bytes]) -> int:
    """Append a segment that was written before, somewhere else. Returns its offset."""
    with _appending(path) as file:
        offset = file.tell()
        file.writelines(pieces)
    return offset


@contextmanager
def _appending(path: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "ab", _BUFFER_BYTES) as file:
            yield file
    except OSError as error:
        raise MachineError(f"cannot write the scratch file {path}: {error.strerror or error}") from error


def read(segments: Iterable[Segment]) -> Iterator[Block]:
    return map(_read_segment, segments)


def _read_segment(segment: Segment) -> Block:
    # Arrow's allocator would keep a large buffer for a while after its last use.
    is_large = segment.length > 2 * LARGE_VALUE_BYTES
    data = (
        pa.py_buffer(np.empty(segment.length, np.uint8)) if is_large else pa.allocate_buffer(segment.length)
    )
    try:
        descriptor = os.open(segment.path, os.O_RDONLY)
        try:
            length = os.preadv(descriptor, [data], segment.offset)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise DamagedSegment(segment, f"cannot be read: {error.strerror}") from error
    if length < segment.length:
        raise DamagedSegment(segment, "is cut short")
    if xxhash.xxh3_64_intdigest(data) != segment.checksum:
        raise DamagedSegment(segment, "fails its checksum")
    progress.current.steps += 1
    return Block.of(frames.loads(data))


def damaged(segments: Iterable[Segment]) -> set[int]:
    """The ids of the map attempts that have a segment which cannot be read back."""
    found = set()
    for segment in segments:
        try:
            _read_segment(segment)
        except DamagedSegment:
            found.add(segment.source)
    return found
