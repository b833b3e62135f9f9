"""The columns that a table has in its folders' names, and their types."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.formats.hive.names import PARSERS, field_of
from asyncmr.storage import File

type Conversions = Mapping[str, Callable[[str], Any]]
"""The `types=` of a CSV reader, which also apply to partition columns."""

NO_TYPE = "None"
"""The type that a receipt gives a column whose values were all None."""


@dataclass(frozen=True, slots=True)
class Column:
    """`type` is a key of `PARSERS`. `widest` is the text of the value that needs the widest Arrow type."""

    name: str
    type: str
    widest: str | None = None

    def value(self, text: str | None, conversions: Conversions) -> Any:
        if text is None:
            return None
        if self.name not in conversions:
            return PARSERS[self.type](text)
        from asyncmr.formats.csv.types import Unconvertible, converted

        try:
            return converted(self.name, conversions[self.name], [text])[0]
        except Unconvertible as fault:
            raise UsageError(f"a partition folder's name does not fit types=: {fault.problem}") from None


@dataclass(frozen=True, slots=True)
class PartitionFile(File):
    """A file of a partitioned table.

    `texts` has the value in its folder names for each of the table's `columns`. `partitioned_by` names the
    columns that its receipt says were removed from its rows.
    """

    columns: tuple[Column, ...]
    texts: tuple[str | None, ...]
    partitioned_by: tuple[str, ...]


def fields_of(folders: str) -> dict[str, str | None]:
    """The text of each partition column in a path of folders. If a column is there twice, the inner wins."""
    return dict(filter(None, map(field_of, folders.split("/"))))


def column_of(name: str, texts: Collection[str], known_types: set[str], conversions: Conversions) -> Column:
    """`texts` are all of the column's values but None, and `known_types` are what receipts say of it."""
    column = Column(name, _type_of(texts, known_types - {NO_TYPE}))
    widest = max(sorted(texts), key=lambda text: _width(column.value(text, conversions)), default=None)
    return Column(name, column.type, widest)


def _type_of(texts: Collection[str], known_types: set[str]) -> str:
    """The type that the receipts agree on, if every value parses as that; otherwise "str".

    With no receipt, guess "int" or "date" as DuckDB does, but only if no text would change, as `007` would.
    """
    if known_types:
        kind = known_types.pop() if len(known_types) == 1 else "str"
        with suppress(ValueError, ArithmeticError, KeyError):
            for text in texts:
                PARSERS[kind](text)
            return kind
        return "str"
    for kind in ("int", "date") if texts else ():
        with suppress(ValueError):
            values = list(map(PARSERS[kind], texts))
            if list(map(str, values)) == list(texts) and max(map(_width, values)) < 64:
                return kind
    return "str"


def _width(value: Any) -> int:
    """How wide an Arrow type the value needs: the places of a decimal, or the bits of an integer."""
    if isinstance(value, Decimal) and value.is_finite():
        return max(0, -int(value.as_tuple().exponent))
    if isinstance(value, int):
        return (~value if value < 0 else value).bit_length()
    return -1 if value is None else 0
