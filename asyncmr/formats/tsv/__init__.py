"""Tab-separated columns with backslash escapes: the default output."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.formats.cells import as_dict, cell
from asyncmr.formats.rows import Rows
from asyncmr.formats.text import LineBlock, TextReader, convert_blocks
from asyncmr.formats.text_table import TextTable
from asyncmr.formats.text_writer import Formatter, TextOutput
from asyncmr.formats.tsv.escapes import escape, unescape

_ESCAPES_ONLY_WITH_TABS = (None, "columns")


@dataclass(frozen=True, repr=False, kw_only=True)
class Tsv(TextReader, TextTable):
    """A tuple is a line of columns, and reads back as a tuple of `str`. A bare `str` is a line as it is.

    escapes: where a backslash starts an escape: on every line (True), on none (False), or on the lines
    that have a tab ("columns"). By default it is "columns" for what asyncmr writes, and False for the rest.
    """

    escapes: bool | Literal["columns"] | None = None
    where: Mapping[str, Any] | None = field(default=None, hash=False)

    suffix = ".tsv"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_choice("escapes", None, True, False, "columns")

    def for_own_output(self) -> Reader:
        return replace(self, escapes="columns") if self.escapes is None else self

    def reader(self) -> Reader:
        return self.for_own_output()

    def chunks(self, split: Split) -> Iterator[list[str | tuple[str, ...]]]:
        return convert_blocks(self.blocks(split), self._records)

    def _records(self, block: LineBlock) -> list[str | tuple[str, ...]]:
        if self.escapes and b"\\" in block.data:
            whole_line = unescape if self.escapes is True else str
            return [
                tuple(map(unescape, line.split("\t"))) if "\t" in line else whole_line(line)
                for line in block.lines()
            ]
        return [tuple(line.split("\t")) if "\t" in line else line for line in block.lines()]

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats.tsv import arrays

        return arrays.tables(self.blocks(split, target_bytes), self.escapes)

    @property
    def empty_description(self) -> bytes:
        """TSV has no header, so a file without named columns fits any schema."""
        return b""

    def has_unnamed_lines(self, rows: Rows, output: TextOutput) -> bool:
        return rows.count < output.line_count

    def header_for(self, names: Sequence[str]) -> list[str]:
        return []

    def cells_in(self, lines: Iterable[str]) -> Iterator[Sequence[str]]:
        return (line.removesuffix("\n").split("\t") for line in lines)

    def lines_of(self, rows: list[list[str]]) -> list[str]:
        if rows and len(rows[0]) == 1 and self.escapes in _ESCAPES_ONLY_WITH_TABS:
            return [_without_escapes(only, required=False) for (only,) in rows]
        return list(map("\t".join, rows))

    def for_partitions(self) -> Self:
        return super().for_partitions().with_all_lines_escaped()

    def with_all_lines_escaped(self) -> Self:
        """For the files of a partitioned table.

        A line there may have no tab and still be part of a row with columns, whose others are in folder
        names.
        """
        return replace(self, escapes=True) if self.escapes in _ESCAPES_ONLY_WITH_TABS else self

    def new_rows(self, may_grow: bool) -> Rows:
        return Rows(None, "Give every dict the same keys, or write with mr.jsonl().", may_grow)

    def row_formatter(self, rows: Rows) -> Formatter:
        escapes = self.escapes

        def line(record: Any) -> str:
            is_row = False
            if not isinstance(record, tuple):
                if isinstance(record, str):
                    return escape(cell(record)) if escapes is True else cell(record)
                is_row = type(record) is dict or as_dict(record) is not None
                record = tuple(rows.values(record)) if is_row else (record,)
            text = _columns(record)
            if "\\" in text and escapes is not True and (escapes is False or "\t" not in text):
                if escapes is False or not (is_row and rows.may_grow):
                    return _without_escapes(text, required=escapes is False)
                rows.needs_rewrite = True  # The escapes are needed if the table gets more columns.
            return text

        return partial(self.line_by_line, line, verbatim=None if escapes is True else str)

    def line_array(self, batch: Batch) -> Batch | None:
        from asyncmr.formats.tsv import arrays

        return arrays.lines(batch, self.escapes)


def _without_escapes(line: str, required: bool) -> str:
    """Undo the escaping of a line that will not be unescaped when it is read.

    That is impossible if it holds an escaped tab or line ending. Then it stays as it is, or is an error if
    `required`.
    """
    if "\\" not in line.replace("\\\\", ""):
        return line.replace("\\\\", "\\")
    if required:
        raise ValueError("it holds a tab or a line ending. Leave escapes=False out, or write with mr.csv().")
    return line


def _columns(record: tuple[Any, ...]) -> str:
    texts = []
    for value in record:
        kind = type(value)
        if kind is int or kind is float:
            texts.append(f"{value!r}")
            continue
        if kind is not str:
            if isinstance(value, tuple):
                texts += [_columns(value)] if value else []
                continue
            value = cell(value)
        if "\\" in value or "\t" in value or "\n" in value or "\r" in value:
            value = escape(value)
        texts.append(value)
    return "\t".join(texts)
