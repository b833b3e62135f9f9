"""Writes one line a record, for every format that is made of lines."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

from asyncmr.errors import ContractError
from asyncmr.formats import compression
from asyncmr.formats.base import Batch, Writer, unwritable
from asyncmr.formats.compression import Codec, Write
from asyncmr.formats.decoding import Decoding

_BUFFER_CHARACTERS = 128 << 10
_LINE_OVERHEAD = 16

Format = Callable[[Any], str]
"""Makes a record's line. Raises `TypeError` or `ValueError` with the reason and the cure."""


@dataclass(frozen=True, repr=False, kw_only=True)
class TextWriter(Decoding, Writer):
    compression: Codec | None = None

    suffix: ClassVar[str]
    verbatim: ClassVar[type | None] = None
    """The type of the records that are their own line."""

    def __post_init__(self) -> None:
        super().__post_init__()
        compression.extension(self.compression)

    @property
    def extension(self) -> str:
        return self.suffix + compression.extension(self.compression)

    @abstractmethod
    def formatter(self) -> Format:
        """A new function for each file, so that it can remember the file's columns."""

    def preamble(self) -> list[str]:
        """The lines that a file has even without records."""
        return []

    def line_array(self, batch: Batch) -> Batch | None:
        """A batch's lines as an Arrow string array, where kernels can make them."""
        return None

    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        with self._output(file) as output:
            self._write_records(records, self.formatter(), output)

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> None:
        from asyncmr import columns
        from asyncmr.formats import line_arrays

        format_record = self.formatter()
        with self._output(file) as output:
            for batch in batches:
                for part in line_arrays.slices(batch):
                    lines = self.line_array(part) if self.is_utf8 else None
                    if lines is None:
                        self._write_records(columns.records(part), format_record, output)
                    else:
                        output.write(line_arrays.to_bytes(lines))

    def _write_records(self, records: Iterator[Any], format_record: Format, output: "_Output") -> None:
        verbatim = self.verbatim
        lines: list[str] = []
        room = _BUFFER_CHARACTERS
        for record in records:
            if type(record) is not verbatim:
                try:
                    record = format_record(record)
                except (TypeError, ValueError, RecursionError) as error:
                    raise unwritable(self, record, str(error)) from None
            lines.append(record)
            room -= len(record) + _LINE_OVERHEAD
            if room < 0:
                output.write_lines(lines)
                lines = []
                room = _BUFFER_CHARACTERS
        output.write_lines(lines)

    @contextmanager
    def _output(self, file: BinaryIO) -> Iterator["_Output"]:
        with compression.compressing(file, self.compression) as write:
            output = _Output(self, write)
            output.write_lines(self.preamble())
            yield output


class _Output:
    def __init__(self, writer: TextWriter, write: Write) -> None:
        self._writer = writer
        self._encoder = codecs.getincrementalencoder(writer.encoding)(writer.errors)
        self.write = write

    def write_lines(self, lines: list[str]) -> None:
        if not lines:
            return
        lines.append("")
        try:
            data = self._encoder.encode("\n".join(lines))
        except UnicodeEncodeError as error:
            raise self._unencodable(lines, error.object[error.start]) from None
        self.write(data)

    def _unencodable(self, lines: list[str], character: str) -> ContractError:
        line = next(line for line in lines if character in line)
        problem = (
            f"{self._writer.encoding} has no {character!a}. Give another encoding=, or errors='replace'."
        )
        return unwritable(self._writer, line, problem)
