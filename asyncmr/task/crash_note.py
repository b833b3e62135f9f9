"""Where an attempt notes what it has in hand, so that a crash can be blamed on the right record."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from mmap import mmap

from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.messages import LENGTH, Malformed, framed, unpack

_STRETCH = struct.Struct("=qq")
_RECORD_START = _STRETCH.size + LENGTH.size


class CrashNote:
    """The note is in memory that the slot shares with the template, which reads it if the slot dies.

    Every attempt notes the stretch of records that it works on, which costs next to nothing. Only in a
    stretch where an earlier attempt crashed does it note each record.
    """

    SIZE_BYTES = 64 * 1024

    def __init__(self, memory: mmap | None = None) -> None:
        self._memory = bytearray(self.SIZE_BYTES) if memory is None else memory
        self.stretch = 0, 0
        self._noted: BadRecord | None = None

    def note_stretch(self, position: int, count: int) -> None:
        self.stretch = position, count
        _STRETCH.pack_into(self._memory, 0, position, count)

    def note(self, record: BadRecord | None) -> None:
        self._noted = record
        data = (framed(record) if record else LENGTH.pack(0))[: self.SIZE_BYTES - _STRETCH.size]
        self._memory[_STRETCH.size : _STRETCH.size + len(data)] = data

    @contextmanager
    def noting(self, record: BadRecord | None) -> Iterator[None]:
        """Note the record during the block, and then go back to the one that was noted before."""
        before = self._noted
        self.note(record)
        yield
        self.note(before)

    def clear(self) -> None:
        self.note_stretch(0, 0)
        self.note(None)

    def read(self) -> BadRecord | None:
        (length,) = LENGTH.unpack_from(self._memory, _STRETCH.size)
        with suppress(Malformed):
            return unpack(bytes(self._memory[_RECORD_START : _RECORD_START + length]), BadRecord)
        position, count = _STRETCH.unpack_from(self._memory)
        return BadRecord(position, "", "", among=count) if count else None
