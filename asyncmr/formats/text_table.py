"""The base of CSV and TSV writers, which gives all the files of an output the same columns.

The columns are the keys of the records, in the order in which they first appear. When a new key appears in
the middle of a file, the rows above it are left short. The file is then written again when the files are
made to agree (see `table_writer`).
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from typing import Any, BinaryIO, Self

from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch, Split, brief
from asyncmr.formats.cells import cell
from asyncmr.formats.layout import Partitioned
from asyncmr.formats.rows import Rows
from asyncmr.formats.table_writer import TableFile, TableWriter
from asyncmr.formats.text_writer import BUFFER_CHARACTERS, Formatter, TextOutput, TextWriter
from asyncmr.wire.messages import Message, pack, unpack


class _Packed(Message, frozen=True):
    @classmethod
    def of(cls, data: bytes) -> Self:
        return unpack(data, cls)


class _Description(_Packed, frozen=True):
    """A file's columns. With `needs_rewrite` it equals no common description, so it is written again."""

    names: tuple[str, ...] = ()
    needs_rewrite: bool = False


class _Evidence(_Packed, frozen=True):
    """With `has_unnamed_cells`, some lines came from tuples or the like, and cannot gain columns later."""

    names: tuple[str, ...] = ()
    has_unnamed_cells: bool = False


@dataclass(frozen=True, repr=False, kw_only=True)
class TextTable(TextWriter, Partitioned, TableWriter):
    @abstractmethod
    def new_rows(self, may_grow: bool) -> Rows:
        """The `Rows` that tracks the columns of a new file."""

    @abstractmethod
    def row_formatter(self, rows: Rows) -> Formatter: ...

    @abstractmethod
    def header_for(self, names: Sequence[str]) -> list[str]:
        """The lines above the rows of a file with these columns."""

    @abstractmethod
    def cells_in(self, lines: Iterable[str]) -> Iterator[Sequence[str]]:
        """The rows of a file that this writer wrote, without its header. The lines have their endings."""

    @abstractmethod
    def lines_of(self, rows: list[list[str]]) -> list[str]:
        """The lines for cells as `cells_in` gives them."""

    def has_unnamed_lines(self, rows: Rows, output: TextOutput) -> bool:
        """Whether any line of the file came from a record without field names."""
        return rows.has_positions

    @property
    def empty_description(self) -> bytes:
        """The description of a file with no named columns."""
        return pack(_Description())

    def formatter(self) -> Formatter:
        return self.row_formatter(self.new_rows(may_grow=False))

    @contextmanager
    def open_table(self, file: BinaryIO, scratch_dir: str | None = None) -> Iterator[TableFile]:
        with self.output(file, self.preamble()) as output:
            yield (table := _TextTableFile(self, file, output))
        table.finish()

    def merge_evidence(self, evidence: Sequence[bytes]) -> bytes:
        files = list(map(_Evidence.of, evidence))
        names = tuple(dict.fromkeys(name for file in files for name in file.names))
        for file in files:
            if file.has_unnamed_cells and file.names != names:
                raise ContractError(
                    f"{self!r} has rows with the columns {brief(list(file.names))} and rows with "
                    f"{brief(list(names))}. Yield dicts throughout, or give all records the same fields."
                )
        return pack(_Evidence(names, any(file.has_unnamed_cells for file in files)))

    def common_description(self, evidence: bytes) -> bytes:
        names = _Evidence.of(evidence).names
        return pack(_Description(names)) if names else self.empty_description

    def columns_of(self, description: bytes) -> list[tuple[str, str]]:
        return [(name, "string") for name in _Description.of(description).names]

    def rewrite(self, files: Sequence[tuple[Split, bytes]], target: BinaryIO, evidence: bytes) -> None:
        names = _Evidence.of(evidence).names
        with self.output(target, self.header_for(names)) as output:
            for split, description in files:
                if description in (b"", self.common_description(evidence)):
                    self._copy_without_header(self.header_for(names), split, output)
                else:
                    self._rearrange(split, _Description.of(description).names, names, output)

    def _copy_without_header(self, header: list[str], split: Split, output: TextOutput) -> None:
        header = list(StringIO("\n".join([*header, ""]), newline=""))  # A name may hold a line ending.
        for text in self.text_of(split):
            if header:
                lines = list(StringIO(text, newline=""))
                text, header = "".join(lines[len(header) :]), header[len(lines) :]
            output.write_text(text)

    def _rearrange(self, split: Split, own: Sequence[str], names: Sequence[str], output: TextOutput) -> None:
        if len(set(own)) < len(own):
            raise ContractError(f"{self!r} has several columns of one name among {brief(list(own))}.")
        places = [own.index(name) if name in own else len(own) for name in names]
        lines = (line for text in self.text_of(split) for line in StringIO(text, newline=""))
        rows: list[list[str]] = []
        room = BUFFER_CHARACTERS
        for cells in self.cells_in(lines):
            rows.append([cells[place] if place < len(cells) else "" for place in places])
            room -= sum(map(len, cells)) + 8 * len(places)
            if room < 0:
                output.write_lines(self.lines_of(rows))
                rows, room = [], BUFFER_CHARACTERS
        output.write_lines(self.lines_of(rows))


class _TextTableFile:
    description = evidence = b""

    def __init__(self, writer: TextTable, file: BinaryIO, output: TextOutput) -> None:
        self._writer, self._file, self._output = writer, file, output
        self._rows = writer.new_rows(may_grow=True)
        self._formatter = writer.row_formatter(self._rows)

    @property
    def size_bytes(self) -> int:
        return self._file.tell()

    def add_records(self, records: Iterator[Any]) -> None:
        self._output.write_all(self._formatter(records))

    def add_batch(self, batch: Batch) -> None:
        self._writer.write_batch(batch, self._formatter, self._output)

    def finish(self) -> None:
        rows, names = self._rows, tuple(map(cell, self._rows.names or ()))
        has_unnamed_cells = bool(names) and self._writer.has_unnamed_lines(rows, self._output)
        if has_unnamed_cells and rows.has_grown:
            raise ContractError(
                f"{self._writer!r} has rows with more and more of the columns {brief(list(names))}, among "
                "records that are not dicts. Yield dicts throughout, or give all records the same fields."
            )
        self.evidence = pack(_Evidence(names, has_unnamed_cells))
        needs_rewrite = rows.has_grown or (rows.needs_rewrite and not has_unnamed_cells)
        self.description = (
            pack(_Description(names, needs_rewrite)) if names else self._writer.empty_description
        )
