"""Python objects as Arrow columns, and back, with their exact types.

Millions of small Python objects are slow to sort, hash and store. So what user code yields is turned into
Arrow arrays a few thousand rows at a time, and into objects again only when user code needs them. The rule
is that a value comes back exactly as it was yielded: `1` does not become `1.0`, a tuple does not become a
list, and changing an object after yielding it has no effect. Arrow's own conversion promises none of that.

A *column* here is a `pyarrow.Array` whose type says which Python values it holds. Null, bool, int64,
float64, string and binary hold `None`, `bool`, `int`, `float`, `str` and `bytes`. Any other column is a
struct, and the name of its first field is its *tag*. The first word of the tag is the column's *kind*.
`mr.pairs()` files store these columns, so the meaning of a tag must never change.

| tag | holds | as |
|---|---|---|
| "0" | tuples | a column for each member, named "0", "1", ... |
| "dict" | dicts with the same keys in the same order | a struct with a column for each key |
| "object CLASS" | instances of a dataclass, whose pickle is given in hex | the same, for each attribute |
| "list" | lists | an Arrow list over a column of the items |
| "ndarray TYPE DIMENSIONS" | NumPy arrays that differ only in their first dimension | their bytes |
| "decimal" | `Decimal` | its text |
| "date", "time", "timedelta", "numpy" | those types, and NumPy's numbers | Arrow's type for them |
| "datetime ZONE" | `datetime`s of one zone, or of none, with no fold | the time on that zone's clock |
| "datetimes" | any others | the same, and then the fields "zone" and "fold" |
| "kind" | rows of several of these kinds, such as `None` and `str` | see `mixed` |
| "pickle" | anything | each value pickled when it was yielded |
| "arrow" | a user's Arrow data of any other type, or with nulls | itself |

The modules do four jobs.

- Objects to columns. `collector` reads a stream of values. It works out their *shape* (`shapes`), such as
  "a tuple of a str and an int", and runs a loop generated for that shape (`fill_loops`, `short_keys`).
  `batches` takes in what is already Arrow, NumPy or pandas data.
- Columns to objects: `arrays`, with `scalars`, `containers`, `mixed` and `pickles` for each sort of value,
  and `kinds` for the tags. `arrow_values` does the same for Arrow data that we did not make.
- Work on columns: measuring and cutting (`sizes`), picking rows (`taking`), reading the bytes of text
  (`text`), and serializing (`frames`).
- Columns to *plain* Arrow data, with no tags and one type for each field, as Parquet and other tools need
  it. `tables` converts a column, and `objects` any Python values. `widening` finds a type that holds two
  others, `schemas` one schema for many batches, and `conforming` casts to it. None of them ever changes a
  value: they raise `ColumnTypeError` instead.
"""

from asyncmr.columns import mixed, text
from asyncmr.columns.arrays import concat, from_immutables, to_python
from asyncmr.columns.arrow_values import to_dicts, to_values
from asyncmr.columns.batches import copied, from_arrow, records
from asyncmr.columns.collector import collect_pairs, collect_records
from asyncmr.columns.containers import dicts
from asyncmr.columns.kinds import fields, tuples
from asyncmr.columns.sizes import cuts, pieces, python_cuts, row_bytes, size_bytes, small_pieces
from asyncmr.columns.taking import taker

__all__ = [
    "collect_pairs",
    "collect_records",
    "concat",
    "copied",
    "cuts",
    "dicts",
    "fields",
    "from_arrow",
    "from_immutables",
    "mixed",
    "pieces",
    "python_cuts",
    "records",
    "row_bytes",
    "size_bytes",
    "small_pieces",
    "taker",
    "text",
    "to_dicts",
    "to_python",
    "to_values",
    "tuples",
]
