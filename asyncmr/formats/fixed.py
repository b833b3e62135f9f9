"""Binary records of one size."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, BinaryIO

from asyncmr.errors import InputError, UsageError
from asyncmr.formats import compression, ranges
from asyncmr.formats.base import Batch, ChunkReader, Split, Writer, unwritable
from asyncmr.formats.compression import Codec, Write
from asyncmr.formats.layout import Sized
from asyncmr.formats.limits import CHUNK_BYTES, MAX_RECORD_BYTES
from asyncmr.storage import File

_BUFFER_BYTES = 256 << 10


@dataclass(frozen=True, repr=False)
class Fixed(Sized, ChunkReader, Writer):
    """Each record is `record_bytes` of `bytes`. A tuple of `bytes` is written end to end."""

    record_bytes: int
    _: KW_ONLY
    compression: Codec | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.record_bytes, int) or not 0 < self.record_bytes <= MAX_RECORD_BYTES:
            raise UsageError(
                f"{self!r}: a record's size is a number of bytes from 1 to {MAX_RECORD_BYTES:,}."
            )
        compression.extension(self.compression)

    @property
    def extension(self) -> str:
        return ".bin" + compression.extension(self.compression)

    def split(self, file: File, target_bytes: int) -> Sequence[Split]:
        if not compression.of_path(file.path):
            self._refuse_remainder(file.path, file.size_bytes % self.record_bytes)
        return ranges.byte_ranges(file, self._whole_records(target_bytes))

    def chunks(self, split: Split) -> Iterator[list[bytes]]:
        return (rows.tolist() for rows in self._rows(split, CHUNK_BYTES))

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.columns.text import from_rows

        return map(from_rows, self._rows(split, target_bytes))

    def position(self, split: Split, index: int) -> str:
        return f"record {split.start // self.record_bytes + index + 1}"

    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        with compression.compressing(file, self.compression) as write:
            self._write_records(records, write)

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> None:
        from asyncmr import columns

        with compression.compressing(file, self.compression) as write:
            for batch in batches:
                if (data := self._contents(batch)) is None:
                    self._write_records(columns.records(batch), write)
                else:
                    write(data)

    def _whole_records(self, target_bytes: int) -> int:
        return max(1, target_bytes // self.record_bytes) * self.record_bytes

    def _rows(self, split: Split, target_bytes: int) -> Iterator[Any]:
        import numpy as np

        held = b""
        with split.open() as stream:
            stream.seek(split.start)
            for piece in ranges.pieces(
                stream, split, split.end - split.start, self._whole_records(target_bytes)
            ):
                data = held + piece
                count = len(data) // self.record_bytes
                held = data[count * self.record_bytes :]
                if count:
                    yield np.frombuffer(data, f"V{self.record_bytes}", count)
        self._refuse_remainder(split.path, len(held))

    def _refuse_remainder(self, path: str, extra_bytes: int) -> None:
        if extra_bytes:
            raise InputError(
                f"{path} ends with {extra_bytes} bytes of a {self.record_bytes}-byte record. "
                "It is cut short, or mr.fixed() needs another size."
            )

    def _write_records(self, records: Iterator[Any], write: Write) -> None:
        size_bytes = self.record_bytes
        buffer = bytearray()
        for record in records:
            buffer += record if type(record) is bytes and len(record) == size_bytes else self._joined(record)
            if len(buffer) >= _BUFFER_BYTES:
                write(buffer)
                buffer = bytearray()
        write(buffer)

    def _joined(self, record: Any) -> bytes:
        parts = record if isinstance(record, tuple) else (record,)
        if not all(isinstance(part, bytes | bytearray | memoryview) for part in parts):
            raise unwritable(self, record, "it is not bytes or a tuple of bytes. Encode it, or use mr.tsv().")
        data = b"".join(parts)
        if len(data) != self.record_bytes:
            raise unwritable(self, record, f"it has {len(data)} bytes. Pad or cut it to {self.record_bytes}.")
        return data

    def _contents(self, batch: Batch) -> memoryview | None:
        """A batch's records end to end, if all are bytes of the right size.

        None if Python must check them.
        """
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from asyncmr import columns
        from asyncmr.formats.line_arrays import contents

        if isinstance(batch, pa.RecordBatch):
            return None
        parts = columns.fields(batch) or [batch]
        if any(part.type != pa.binary() or part.null_count for part in parts):
            return None
        joined = pc.binary_join_element_wise(*parts, b"") if len(parts) > 1 else parts[0]
        offsets, _ = columns.text.offsets_and_data(joined)
        return contents(joined) if (np.diff(offsets) == self.record_bytes).all() else None
