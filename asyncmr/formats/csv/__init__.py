"""CSV as people save it.

- `options` declares the options.
- `header` reads the top of a file, and works out its delimiter and column names.
- `quotes` finds where rows end, from any point in the file, since a quoted field may hold line endings.
- `table` uses those two to read a split's rows with Python's `csv` module, which defines what a file means.
  `types` converts their text.
- `arrays` reads a block with Arrow's parser instead, many times faster, where that gives the same rows.
- `writing` makes rows of records, and `formulas` keeps a spreadsheet from running their text.

A split's `detail` is set only when sampling. It limits how far back `quotes` looks for an opening quote.
"""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from asyncmr.errors import InputError
from asyncmr.formats import ranges
from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.formats.csv.options import CsvOptions
from asyncmr.formats.csv.table import Table, read_table, record_lines
from asyncmr.formats.csv.writing import RowFormatter, new_rows
from asyncmr.formats.limits import PARSED_BYTES
from asyncmr.formats.rows import Rows
from asyncmr.formats.text import LineBlock, LineFinder, convert_blocks
from asyncmr.formats.text_table import TextTable
from asyncmr.formats.text_writer import Formatter
from asyncmr.storage import File

_SAMPLE_LOOK_BACK_BYTES = 32 << 10
_ARROW_BLOCK_BYTES = 512 << 10
_LINE_FINDER = LineFinder(record_lines)


@dataclass(frozen=True, repr=False, kw_only=True)
class Csv(CsvOptions, TextTable):
    """Each row is a `dict` of `str`.

    delimiter: by default the comma, semicolon, tab or bar that the header uses; a comma when writing.
    columns: the columns' names, in place of the header's or the first record's.
    types: a type or a function for each column that is not to stay text.
    header: whether the file has a row of names.
    skip_rows: the number of lines above the header.
    ragged: what to do with a row of another width.
    trim: True strips names and fields; False nothing; by default, the padding that the header shows.
    quote: None if quotes are plain text.
    loose_quotes: take what follows a closing quote as more of the field.
    escape_formulas: write `'` before text that a spreadsheet would run.
    restore_formulas: remove that `'` when reading.
    where: for each partition column, the value, the values or the test that picks the folders to read.
    """

    max_record_bytes: int = CsvOptions.max_record_bytes

    suffix = ".csv"

    def sample_splits(self, file: File, target_bytes: int) -> Sequence[Split]:
        splits = super().sample_splits(file, target_bytes)
        if isinstance(splits, ranges.ByteRanges):
            return replace(splits, detail=_SAMPLE_LOOK_BACK_BYTES)
        return splits

    def chunks(self, split: Split) -> Iterator[list[dict[str, Any]]]:
        from asyncmr.formats.csv import arrays

        block_bytes = PARSED_BYTES if self.types or self.trim else _ARROW_BLOCK_BYTES
        pieces = self._convert(split, block_bytes, arrays.rows, Table.columns)
        return chain.from_iterable(map(arrays.chunks, pieces))

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats.csv import arrays

        return self._convert(split, target_bytes, arrays.batch, arrays.check)

    def _convert(
        self,
        split: Split,
        block_bytes: int,
        convert: Callable[[Table, LineBlock], Any],
        check: Callable[[Table, LineBlock], object],
    ) -> Iterator[Any]:
        try:
            table, blocks = read_table(self, split, block_bytes)
            yield from convert_blocks(blocks, partial(convert, table), partial(check, table), table.each_row)
        except InputError:
            # A sample looks back only a little, so it may have begun inside a long quoted field. If the
            # file is really malformed, a map task will report it.
            if not split.detail:
                raise

    def position(self, split: Split, index: int) -> str:
        return _LINE_FINDER.position(self, split, index)

    def for_own_output(self) -> Reader:
        return replace(self, trim=False) if self.trim is None else self

    def reader(self) -> Reader:
        return replace(
            self,
            delimiter=self.delimiter or ",",
            skip_rows=0,
            trim=bool(self.trim),
            restore_formulas=self.escape_formulas,
        )

    def column_names(self) -> list[str] | None:
        return list(self.columns) if self.columns else None

    def without(self, names: Sequence[str]) -> dict[str, Any]:
        return {"columns": self.columns and [name for name in self.columns if name not in names]}

    def preamble(self) -> list[str]:
        return self.header_for(self.columns or ())

    def header_for(self, names: Sequence[str]) -> list[str]:
        return RowFormatter(self, Rows(names, "")).header()

    def new_rows(self, may_grow: bool) -> Rows:
        return new_rows(self, may_grow)

    def row_formatter(self, rows: Rows) -> Formatter:
        return RowFormatter(self, rows)

    def cells_in(self, lines: Iterable[str]) -> Iterator[Sequence[str]]:
        csv.field_size_limit(sys.maxsize)
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        rows = csv.reader(lines, delimiter=self.delimiter or ",", quotechar=self.quote, quoting=quoting)
        return islice(rows, int(self.header), None)

    def lines_of(self, rows: list[list[str]]) -> list[str]:
        # These cells were read back from our own file, so their formulas are already escaped.
        formatter = RowFormatter(replace(self, escape_formulas=False), new_rows(self))
        return formatter.lines(list(chain.from_iterable(rows)), len(rows[0]) if rows else 0)
