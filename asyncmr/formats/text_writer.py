"""Writes one line a record, for every format that is made of lines."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, ClassVar

from asyncmr.errors import ContractError
from asyncmr.formats import compression
from asyncmr.formats.base import Batch, Split, Writer, concatenate, unwritable
from asyncmr.formats.compression import Codec, Write
from asyncmr.formats.decoding import Decoding
from asyncmr.formats.layout import Sized

BUFFER_CHARACTERS = 128 << 10
_LINE_OVERHEAD = 16

UNWRITABLE = (TypeError, ValueError, RecursionError)
"""The errors that formatting a record may raise. Their text, which says why and what to do, is shown."""

Formatter = Callable[[Iterator[Any]], Iterator[list[str] | bytearray]]
"""Turns records into lines, a buffer at a time.

A buffer is a list of lines without their endings, or a bytearray of UTF-8 lines with them.
"""


@dataclass(frozen=True, repr=False, kw_only=True)
class TextWriter(Decoding, Sized, Writer):
    """The base of writers of lines. A subclass sets `suffix` and implements `formatter`."""

    compression: Codec | None = None

    suffix: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        compression.extension(self.compression)

    @property
    def extension(self) -> str:
        return self.suffix + compression.extension(self.compression)

    @abstractmethod
    def formatter(self) -> Formatter:
        """A new function for each file, so that it can remember the file's columns."""

    def preamble(self) -> list[str]:
        """The lines that a file has even without records."""
        return []

    def line_array(self, batch: Batch) -> Batch | None:
        """A batch's lines as an Arrow string array, or None if they have to be formatted in Python."""
        return None

    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        with self.output(file, self.preamble()) as output:
            output.write_all(self.formatter()(records))

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> None:
        formatter = self.formatter()
        with self.output(file, self.preamble()) as output:
            for batch in batches:
                self.write_batch(batch, formatter, output)

    def write_batch(self, batch: Batch, formatter: Formatter, output: TextOutput) -> None:
        from asyncmr import columns
        from asyncmr.formats import line_arrays

        for part in line_arrays.slices(batch):
            lines = self.line_array(part) if self.is_utf8 else None
            if lines is None:
                output.write_all(formatter(columns.records(part)))
            else:
                output.line_count += len(lines)
                output.write(line_arrays.to_bytes(lines))

    def join(self, files: Sequence[Split], target: BinaryIO) -> None:
        if files and self.is_utf8:
            concatenate(files, target)
            return
        with self.output(target, self.preamble()) as output:  # Each file may start with a byte-order mark.
            for text in chain.from_iterable(map(self.text_of, files)):
                output.write_text(text)

    def text_of(self, split: Split) -> Iterator[str]:
        """What this writer wrote in a file, a few whole lines at a time."""
        with split.open() as stream:
            if self.compression:
                pieces = compression.decompress(stream, self.compression, split.path, BUFFER_CHARACTERS)
            else:
                pieces = iter(partial(stream.read, BUFFER_CHARACTERS), b"")
            held: list[str] = []
            for text in codecs.iterdecode(pieces, self.encoding):
                lines, ending, rest = text.rpartition("\n")
                if ending:
                    yield "".join([*held, lines, ending])
                    held.clear()
                held.append(rest)

    def line_by_line(
        self, format_record: Callable[[Any], str], records: Iterator[Any], verbatim: type | None
    ) -> Iterator[list[str]]:
        """A `Formatter`, once `format_record` and `verbatim` are bound.

        `format_record` makes one record's line. It is not called for records of the type `verbatim`, which
        are lines already.
        """
        lines: list[str] = []
        room = BUFFER_CHARACTERS
        for record in records:
            if type(record) is not verbatim:
                try:
                    record = format_record(record)
                except UNWRITABLE as error:
                    raise unwritable(self, record, str(error)) from None
            lines.append(record)
            room -= len(record) + _LINE_OVERHEAD
            if room < 0:
                del record  # Free it now, since it may be very large.
                yield lines
                lines = []
                room = BUFFER_CHARACTERS
        yield lines

    @contextmanager
    def output(self, file: BinaryIO, preamble: list[str]) -> Iterator[TextOutput]:
        with compression.compressing(file, self.compression) as write:
            output = TextOutput(self, write)
            output.write_lines(preamble)
            yield output


class TextOutput:
    """Encodes lines and writes them to one file."""

    def __init__(self, writer: TextWriter, write: Write) -> None:
        self._writer = writer
        self._encoder = codecs.getincrementalencoder(writer.encoding)(writer.errors)
        self.write = write
        self.line_count = 0  # Does not count the lines that a formatter gives as a bytearray.

    def write_text(self, text: str) -> None:
        self.write(self._encoder.encode(text))

    def write_all(self, buffers: Iterator[list[str] | bytearray]) -> None:
        for lines in buffers:
            if isinstance(lines, list):
                self.write_lines(lines)
            elif self._writer.is_utf8:
                self.write(lines)
            else:
                self.write_lines(lines.decode().split("\n")[:-1])
            del lines

    def write_lines(self, lines: list[str]) -> None:
        """A very long line is written in pieces, to save a copy.

        It can only be the last in the list, since a formatter yields its buffer as soon as that is full.
        """
        if not lines:
            return
        self.line_count += len(lines)
        try:
            if len(last := lines[-1]) <= BUFFER_CHARACTERS:
                self.write_text("\n".join([*lines, ""]))
                return
            self.write_text("\n".join([*lines[:-1], ""]))
            for start in range(0, len(last), BUFFER_CHARACTERS):
                self.write_text(last[start : start + BUFFER_CHARACTERS])
            self.write_text("\n")
        except UnicodeEncodeError as error:
            raise self._unencodable(lines, error.object[error.start]) from None

    def _unencodable(self, lines: list[str], character: str) -> ContractError:
        line = next(line for line in lines if character in line)
        problem = (
            f"{self._writer.encoding} has no {character!a}. Give another encoding=, or errors='replace'."
        )
        return unwritable(self._writer, line, problem)
