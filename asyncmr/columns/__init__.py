"""Python objects as Arrow columns, and back, with their exact types.

A column is a `pyarrow.Array` whose type says what it holds:

| Arrow type | holds |
|---|---|
| null, bool, int64, float64, string, binary | `None`, `bool`, `int`, `float`, `str`, `bytes` |
| struct with fields "0", "1", ... | tuples, a column for each member |
| struct with the fields "kind", "0", "1", ... | rows of several of these types (see `mixed`) |
| struct with the field "pickle" | anything, each value pickled when it was yielded |
| struct with the field "arrow" | a user's Arrow data of any other type, or with nulls |
"""

from asyncmr.columns import mixed, text
from asyncmr.columns.arrays import (
    concat,
    fields,
    from_arrow,
    from_immutables,
    records,
    to_python,
    tuples,
)
from asyncmr.columns.collector import collect_pairs, collect_records
from asyncmr.columns.sizes import cuts, row_bytes, size_bytes, small_pieces
from asyncmr.columns.taking import taker

__all__ = [
    "collect_pairs",
    "collect_records",
    "concat",
    "cuts",
    "fields",
    "from_arrow",
    "from_immutables",
    "mixed",
    "records",
    "row_bytes",
    "size_bytes",
    "small_pieces",
    "taker",
    "text",
    "to_python",
    "tuples",
]
