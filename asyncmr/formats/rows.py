"""Records as the rows of a table with one set of columns."""

from collections.abc import Sequence
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.formats.base import brief
from asyncmr.formats.cells import as_dict, flatten

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


def default_names(count: int) -> tuple[str, ...]:
    if count <= 2:
        return [(), ("value",), ("key", "value")][count]
    return tuple(f"column{number + 1}" for number in range(count))


def column_names(columns: Sequence[str] | None) -> tuple[str, ...] | None:
    """The `columns=` option, checked and made hashable."""
    if columns is None:
        return None
    names = tuple(columns)
    if (
        isinstance(columns, str)
        or not names
        or len({name for name in names if isinstance(name, str)}) < len(names)
    ):
        raise UsageError(f"columns={columns!r} is not a list of distinct names.")
    return names


class Rows:
    """Gives the values of each record in the order of a file's columns.

    The columns are the given `names`, or else those of the first record. A key that a record lacks gives
    None. With `may_grow`, a new key adds a column, as long as every record so far had named fields.
    `advice` ends the message for a record that does not fit.

    It also notes what the writer needs to know when the file is finished:

    - `has_grown`: a column was added, so earlier rows are too short.
    - `has_positions`: some record had no names, such as a tuple, and its values were placed by position.
    - `needs_rewrite`: set by the writer, for a row whose text depends on the table's final columns.
    """

    def __init__(self, names: Sequence[str] | None, advice: str, may_grow: bool = False) -> None:
        self.names: tuple[Any, ...] | None = None if names is None else tuple(names)
        self._cure, self.may_grow = advice, may_grow and names is None
        self.has_grown = self.has_positions = self.needs_rewrite = False
        self.count = 0
        self._known: set[Any] = set()

    def values(self, record: Any) -> Sequence[Any]:
        self.count += 1
        if type(record) is dict:
            return self._by_name(record)
        members = self._named_members(record) if isinstance(record, tuple) else as_dict(record)
        return self._by_position(record) if members is None else self._by_name(members)

    def _named_members(self, record: tuple[Any, ...]) -> dict[str, Any] | None:
        """A flat named tuple as a dict, or None if the tuple's values should be placed by position."""
        fields = getattr(record, "_fields", ())
        if not fields or any(isinstance(value, tuple) for value in record):
            return None
        is_known = set(fields) == set(self.names or ())
        goes_by_name = is_known or (self.may_grow and not self.has_positions)
        return dict(zip(fields, record, strict=True)) if goes_by_name else None

    def _by_name(self, members: dict[Any, Any]) -> Sequence[Any]:
        keys = tuple(members)
        if self.names is None:
            self.names = keys
        if not self.names:
            raise ValueError(f"it has no columns. {self._cure}")
        if keys == self.names:
            return tuple(members.values())
        if not members.keys() <= self._known:
            self._known = set(self.names)
            new = tuple(key for key in keys if key not in self._known)
            if new and (self.has_positions or not self.may_grow):
                raise ValueError(
                    f"{brief(new[0])} is not among the columns {brief(self.names)}. {self._cure}"
                )
            self.names += new
            self.has_grown |= bool(new)
        return tuple(map(members.get, self.names))

    def _by_position(self, record: Any) -> Sequence[Any]:
        self.has_positions = True
        values = record if isinstance(record, tuple | list) else (record,)
        if not _SCALARS.issuperset(map(type, values)):
            values = tuple(flatten(tuple(values)))
        if self.names is None:
            fields = getattr(record, "_fields", ())
            self.names = fields if len(fields) == len(values) else default_names(len(values))
        if len(values) != len(self.names) or not values:
            raise ValueError(f"it has {len(values)} values for the columns {brief(self.names)}. {self._cure}")
        return values
