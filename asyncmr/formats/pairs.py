"""`mr.pairs()`: the native format between steps, which keeps types and stays columnar.

    file  = MAGIC  version (1 byte)  frame...  index  frame count (8 bytes)  MAGIC
    frame = one column of records, as an Arrow IPC stream
    index = for each frame its offset, length and XXH3-64, as little-endian 64-bit numbers

A split holds the frames that start in its byte range. Version 2 added kinds of column to those of
version 1, which had only scalars, tuples, mixed rows, pickles and Arrow data.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, BinaryIO

from xxhash import xxh3_64_intdigest

from asyncmr.errors import ContractError, InputError
from asyncmr.formats.base import Batch, ChunkReader, Split, Writer
from asyncmr.formats.layout import Sized
from asyncmr.storage import File

FORMAT_VERSION = 2
_MAGIC = b"asyncmr"
_ENTRY = struct.Struct("<QQQ")
_TAIL = struct.Struct(f"<Q{len(_MAGIC)}s")
_NAMES = ("key", "value")
_FRAME_BYTES = 512 * 1024


@dataclass(frozen=True, repr=False)
class Pairs(Sized, ChunkReader, Writer):
    """Records of any picklable type, usually `(key, value)`. Reading unpickles: read only what you trust."""

    @property
    def extension(self) -> str:
        return ".pairs"

    def split(self, file: File, target_bytes: int) -> Iterable[Split]:
        size = file.size_bytes
        count = max(1, round(size / max(target_bytes, _FRAME_BYTES // 8)))
        edges = [size * place // count for place in range(count + 1)]
        return [Split(file, start, end, end - start) for start, end in pairwise(edges)]

    def columns(self, split: Split) -> Iterator[Batch]:
        """The split's records as they are stored."""
        from asyncmr.columns import frames

        with split.open() as file:
            for offset, length, checksum in _index(file, split.file):
                if split.start <= offset < split.end:
                    file.seek(offset)
                    data = file.read(length)
                    if xxh3_64_intdigest(data) != checksum:
                        raise InputError(f"{split.path} is damaged at byte {offset}: make it again")
                    yield frames.loads(data)[0]

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        from asyncmr.columns import small_pieces, to_python

        for column in self.columns(split):
            for piece in small_pieces(column):
                yield to_python(piece)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        """Pairs come as a `RecordBatch` with the columns `key` and `value`."""
        import pyarrow as pa

        from asyncmr.columns import fields

        for column in self.columns(split):
            members = fields(column)
            if members and len(members) == 2:
                yield pa.record_batch(list(map(_for_users, members, _NAMES)), names=_NAMES)
            else:
                yield _for_users(column, "value")

    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        from asyncmr.columns import collect_records

        self.write_batches(collect_records(records), file)

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> None:
        from asyncmr.columns import frames

        file.write(_MAGIC + bytes([FORMAT_VERSION]))

        def write_frame(column: Batch) -> bytes:
            offset, checksum = file.tell(), frames.dump([column], file)
            return _ENTRY.pack(offset, file.tell() - offset, checksum)

        # Not a `for` loop, whose variable would keep a very large value alive while the next is made.
        index = list(map(write_frame, _even_columns(batches)))
        file.write(b"".join(index) + _TAIL.pack(len(index), _MAGIC))


def _index(stream: BinaryIO, file: File) -> list[tuple[int, int, int]]:
    if not file.size_bytes:
        return []
    head = stream.read(len(_MAGIC) + 1)
    if head[:-1] != _MAGIC:
        raise InputError(f"{file.path} was not written by mr.pairs(): give the job the reader that fits it")
    if head[-1] > FORMAT_VERSION:
        raise InputError(f"{file.path} has format version {head[-1]}: upgrade asyncmr to read it")
    stream.seek(max(0, file.size_bytes - _TAIL.size))
    count, magic = _TAIL.unpack(stream.read().rjust(_TAIL.size))
    start = file.size_bytes - _TAIL.size - count * _ENTRY.size
    if magic == _MAGIC and start >= len(head):
        stream.seek(start)
        entries = list(_ENTRY.iter_unpack(stream.read(count * _ENTRY.size)))
        ends = [len(head), *(offset + length for offset, length, _ in entries)]
        if ends == [*(offset for offset, _, _ in entries), start]:
            return entries
    raise InputError(f"{file.path} is cut short or damaged: make it again")


def _even_columns(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The batches, joined or cut to about the size of a frame."""
    import pyarrow as pa

    from asyncmr import columns

    def pieces(batch: Batch) -> Iterator[Batch]:
        whole = columns.from_arrow(batch) if isinstance(batch, pa.RecordBatch) else batch
        return (whole[start:end] for start, end in columns.cuts([whole], _FRAME_BYTES, len(whole)))

    def joined() -> Batch:
        frame = columns.concat(held)
        held.clear()
        return frame

    held: list[Batch] = []
    held_bytes = 0
    for piece in chain.from_iterable(map(pieces, batches)):
        size_bytes = columns.size_bytes(piece)
        if held and (size_bytes > _FRAME_BYTES or piece.type != held[0].type):
            yield joined()
        held_bytes = size_bytes + (held_bytes if held else 0)
        held.append(piece)
        del piece
        if held_bytes >= _FRAME_BYTES // 2:
            yield joined()
    if held:
        yield joined()


def _for_users(column: Batch, name: str) -> Batch:
    """A column as plain Arrow data, for `map_batches`.

    Tuples become structs, as members may differ in type.
    """
    from asyncmr.columns import fields, tuples
    from asyncmr.columns.tables import to_arrow
    from asyncmr.columns.widening import ColumnTypeError

    if members := fields(column):
        return tuples([_for_users(member, name) for member in members])
    try:
        return to_arrow(column, path=(name,))
    except ColumnTypeError as error:
        raise ContractError(f"these pairs have no Arrow type, as {error}: use map") from None
