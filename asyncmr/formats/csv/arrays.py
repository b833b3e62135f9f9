"""Reads a block with Arrow's parser. A block that Arrow would read differently goes through Python's."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from asyncmr.columns import dicts, to_python
from asyncmr.columns.tables import from_values
from asyncmr.columns.text import offsets_and_data
from asyncmr.errors import ContractError
from asyncmr.formats.base import Batch, brief
from asyncmr.formats.csv.table import Table
from asyncmr.formats.text import LineBlock, MalformedRecord

# Fixed types, so that a column's type does not depend on which rows share a batch.
_ARROW_TYPES: dict[Any, Any] = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    Decimal: pa.decimal128(38, 18),
    date: pa.date32(),
    time: pa.time64("us"),
    datetime: pa.timestamp("us"),
}
_CHUNK_CELLS = 4096
_FEWEST_CHUNK_ROWS = 64
_CONVERSION_ERRORS = (pa.ArrowException, ContractError, TypeError)


def rows(table: Table, block: LineBlock) -> Batch | list[dict[str, Any]]:
    """A block's rows, to be passed to `chunks`: a batch, or dicts if Python had to parse or convert them."""
    members = _parsed_by_arrow(table, block)
    if members is None or table.options.types or table.needs_cleaning(block):
        return dicts(table.names, table.columns(block, members and list(map(to_python, members))))
    return pa.record_batch(members, names=table.names)


def chunks(piece: Any) -> Iterator[Any]:
    """Makes a batch's dicts a few at a time, so that they are used and freed while in the CPU's cache."""
    if not isinstance(piece, pa.RecordBatch):
        yield piece
        return
    names, members = piece.schema.names, piece.columns
    count = max(_FEWEST_CHUNK_ROWS, _CHUNK_CELLS // len(names))
    for start in range(0, len(piece), count):
        yield dicts(names, [to_python(member.slice(start, count)) for member in members])


def batch(table: Table, block: LineBlock) -> Batch:
    members = _parsed_by_arrow(table, block)
    if members is None or table.options.types or table.needs_cleaning(block):
        members = _arrays(table, block, table.columns(block, members and list(map(to_python, members))))
    return pa.record_batch(members, names=table.names)


def check(table: Table, row: LineBlock) -> None:
    """Raise the error that `batch` would for a single row, at less cost."""
    values = table.columns(row)
    if table.options.types:
        _arrays(table, row, values)


def _arrays(table: Table, block: LineBlock, columns: Sequence[Sequence[Any]]) -> list[Batch]:
    arrays = []
    for name, values in zip(table.names, columns, strict=True):
        kind = (table.options.types or {}).get(name, str)
        arrow_type = _ARROW_TYPES.get(kind) if isinstance(kind, type) else None
        try:
            arrays.append(_array(values, arrow_type))
        except _CONVERSION_ERRORS as error:
            row = next((row for row, value in enumerate(values) if not _fits(value, arrow_type)), None)
            if row is None:
                problem = f"from here on, the column {name!r} fits no one Arrow type ({error}). Use map."
                raise MalformedRecord(problem) from None
            wanted = f"the Arrow type {arrow_type}" if arrow_type else "any Arrow type"
            raise MalformedRecord(
                f"{brief(values[row])} in the column {name!r} does not fit {wanted}. "
                "Leave the column as text, or use map.",
                table.line_index(block, row),
            ) from None
    return arrays


def _array(values: Sequence[Any], arrow_type: Any) -> Batch:
    # A cast would let a large decimal overflow silently.
    if arrow_type in (pa.string(), _ARROW_TYPES[Decimal]):
        return pa.array(values, arrow_type)
    array = from_values(values)
    if getattr(array.type, "tz", None):
        return array.cast(pa.timestamp("us", "UTC"))
    return array if arrow_type is None else array.cast(arrow_type)


def _fits(value: Any, arrow_type: Any) -> bool:
    try:
        _array([value], arrow_type)
    except _CONVERSION_ERRORS:
        return False
    return True


def _parsed_by_arrow(table: Table, block: LineBlock) -> list[Batch] | None:
    """The block's columns as text, or None if Arrow fails on it or might read it otherwise than Python."""
    header, data = table.header, block.data
    quoting = table.quoting
    if data.startswith(BOM_UTF8) or (header.spaced and quoting and quoting.quote in data):
        return None
    if quoting and not (
        _quotes_alternate(data, quoting.quote, header.delimiter) or quoting.is_well_formed(data)
    ):
        return None
    names = list(map(str, range(header.widest_row)))
    try:
        rows = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, quote_char=table.options.quote or False, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=not data.isascii()
            ),
        )
    except pa.ArrowInvalid:
        return None
    members = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in rows.columns
    ]
    if header.spaced:
        members = [pc.ascii_ltrim(member, " ") for member in members]
    members, unnamed = members[: len(header.names)], members[len(header.names) :]
    if any(_lengths(member).any() for member in unnamed):
        return None
    if _lengths(members[0]).all() or (is_filled := np.any(list(map(_lengths, members)), axis=0)).all():
        return members
    # Rows of empty fields are dropped, unless one field is `""`. Arrow's result does not show which.
    if quoting and 2 * quoting.quote in data:
        return None
    return [member.filter(is_filled) for member in members]


def _quotes_alternate(data: bytes, quote: bytes, delimiter: str) -> bool:
    """A quick test that the block is well formed: its quotes open and close fields in turn.

    A doubled quote passes, as one that closes and one that opens. If this fails, `is_well_formed` decides.
    """
    if quote not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    places = np.flatnonzero(codes == quote[0])
    is_edge = np.zeros(256, bool)
    is_edge[list(quote + delimiter.encode() + b"\r\n")] = True
    # For a quote at either end of the data, "clip" takes the quote as its own neighbour, which passes.
    neighbours = codes.take(np.concatenate((places[::2] - 1, places[1::2] + 1)), mode="clip")
    return len(places) % 2 == 0 and bool(is_edge[neighbours].all())


def _lengths(texts: Batch) -> Any:
    return np.diff(offsets_and_data(texts)[0])
