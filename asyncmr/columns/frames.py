"""Columns as bytes, in the Arrow IPC stream format."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import xxhash

_WRITE = pa.ipc.IpcWriteOptions(use_threads=False)
_READ = pa.ipc.IpcReadOptions(use_threads=False)


class _ChecksummingFile:
    """Hashes what Arrow writes on its way to a file, so that it need not be gathered in memory first."""

    closed = False

    def __init__(self, file: Any) -> None:
        self.file = file
        self.checksum = xxhash.xxh3_64()

    def write(self, data: Any) -> None:
        self.checksum.update(data)
        self.file.write(data)


def dump(columns: Sequence[pa.Array], file: Any) -> int:
    """Write the columns to a file. Returns the XXH3-64 checksum of what it wrote."""
    _write(columns, sink := _ChecksummingFile(file))
    return sink.checksum.intdigest()


def _write(columns: Sequence[pa.Array], sink: Any) -> None:
    batch = pa.record_batch(list(columns), names=[str(place) for place in range(len(columns))])
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITE) as writer:
        writer.write_batch(batch)


def dumps(columns: Sequence[pa.Array]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    _write(columns, sink)
    return sink.getvalue()


def loads(data: Any) -> list[pa.Array]:
    """The columns in `data`, which they point into: nothing is copied."""
    return list(pa.ipc.open_stream(data, options=_READ).read_next_batch().columns)
