"""What a dataset's operators take for a key or a value: a function, a field's name, an index, or a list."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeAlias

from asyncmr.errors import ContractError, UsageError
from asyncmr.task.functions import check_arguments, function_name, is_async

Field: TypeAlias = str | int
Selection: TypeAlias = Callable[[Any], Any] | Field | Sequence[Field] | None


@dataclass(frozen=True, slots=True)
class Selector:
    """With neither a `function` nor `fields`, it selects the whole record.

    Equal selectors select the same, which is how the planner tells that records are already partitioned.
    """

    function: Callable[[Any], Any] | None = None
    fields: tuple[Field, ...] = ()
    gives_tuple: bool = False

    @staticmethod
    def of(given: Selection, role: str) -> "Selector":
        """`role` is what an error calls the argument, such as "the key of sort"."""
        if given is None:
            return Selector()
        if _is_field(given):
            assert isinstance(given, str | int)
            return Selector(fields=(given,))
        if isinstance(given, list | tuple) and given and all(map(_is_field, given)):
            return Selector(fields=tuple(given), gives_tuple=True)
        if not callable(given) or is_async(given):
            raise UsageError(
                f"{role} is a plain function, a field's name, an index, or a list of names or indexes, "
                f"not {given!r:.100}"
            )
        check_arguments(given, ("record",), f"{role}, {function_name(given)},")
        return Selector(given)

    def __str__(self) -> str:
        if self.function is not None:
            return function_name(self.function)
        if self.gives_tuple:
            return repr(list(self.fields))
        return repr(self.fields[0]) if self.fields else ""

    def value_getter(self) -> Callable[[Any], Any]:
        if self.function is not None:
            return self.function
        if not self.fields:
            return _itself
        get = itemgetter(*self.fields)
        return (lambda record: (get(record),)) if self.gives_tuple and len(self.fields) == 1 else get

    def key_getter(self) -> Callable[[Any], Any]:
        """A whole record that is a dict counts as its sorted items."""
        return self.value_getter() if self.function is not None or self.fields else _as_key

    def misfit(self, record: Any) -> ContractError | None:
        """If a getter has failed on this record because it lacks a field: the error to show in its place."""
        for field in self.fields:
            try:
                record[field]
            except (LookupError, TypeError):
                return ContractError(_lacks(record, field))
        return None


def _is_field(given: object) -> bool:
    return isinstance(given, str | int) and not isinstance(given, bool)


def _itself(record: Any) -> Any:
    return record


def _as_key(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return tuple((name, _as_key(record[name])) for name in sorted(record))


def _lacks(record: Any, field: Field) -> str:
    if isinstance(record, Mapping):
        names = ", ".join(map(reprlib.repr, list(record)[:30])) or "none"
        return f"the record has no field {field!r}; it has {names}. If it may be missing, give a function"
    kind = type(record).__name__
    if isinstance(field, int):
        return f"the record, a {kind}, has no index {field}"
    if isinstance(record, tuple | list):
        return (
            f"the record is a {kind}, which has no field {field!r}: give an index, such as 0, or a function"
        )
    if isinstance(record, str):
        return f"the record is text, which has no field {field!r}: parse it first, or give a table's reader"
    return (
        f"the record is a {kind}, not a dict with the field {field!r}: give a function in place of the name"
    )
