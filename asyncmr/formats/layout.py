"""The options that say how a writer's records are spread over files."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from asyncmr.errors import UsageError
from asyncmr.formats.base import BuiltInFormat

_DIALECT: dict[str, Any] = {"encoding": "utf-8", "delimiter": ",", "quote": '"', "header": True}
_DIALECT |= {"escape_formulas": True, "escapes": None}


@dataclass(frozen=True, repr=False, kw_only=True)
class Sized(BuiltInFormat):
    """max_file_bytes: a task starts a new file at about this size."""

    max_file_bytes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        limit = self.max_file_bytes
        if limit is not None and (not isinstance(limit, int) or isinstance(limit, bool) or limit < 1):
            raise UsageError(f"max_file_bytes={limit!r} is not a number of bytes, such as 128 * 2**20.")


@dataclass(frozen=True, repr=False, kw_only=True)
class Partitioned(Sized):
    """partition_by: the columns whose values go into the names of folders, and not into the files."""

    partition_by: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.partition_by
        names = (given,) if isinstance(given, str) else tuple(given or ())
        if len({name for name in names if isinstance(name, str) and name[:1] not in "._"}) < len(names):
            raise UsageError(
                f"partition_by={given!r} is not a list of distinct column names. None may start with "
                "a dot or an underscore, since other tools pass over such folders."
            )
        object.__setattr__(self, "partition_by", names or None)
        if names and (known := self.column_names()):
            for name in names:
                if name not in known:
                    raise UsageError(f"partition_by= has {name!r}, which is not among the columns {known}.")
            if len(known) == len(names):
                raise UsageError("partition_by= has all the columns, which leaves none for the files.")

    def column_names(self) -> list[str] | None:
        """The names of all the columns, partition columns included, if the options say what they are."""
        return None

    def partition_value(self, column: str, value: Any) -> Any:
        """The value in the type that the options give its column."""
        return value

    def for_partitions(self) -> Self:
        """The writer of the files inside the folders."""
        return replace(self, partition_by=None, **self.without(self.partition_by or ()))

    def without(self, names: Sequence[str]) -> dict[str, Any]:
        """The new values of the options that change when these columns are removed, for `replace`."""
        return {}


def partition_columns(writer: object) -> Sequence[str]:
    return (writer.partition_by if isinstance(writer, Partitioned) else None) or ()


def dialect_of(writer: object) -> str:
    """The options that all files of a partitioned table must share, as text. Defaults are left out."""
    options = {name: getattr(writer, name, default) for name, default in _DIALECT.items()}
    options["encoding"] = codecs.lookup(options["encoding"]).name
    options["delimiter"] = options["delimiter"] or ","
    given = (f"{name}={value!r}" for name, value in options.items() if value != _DIALECT[name])
    return ", ".join(given) if partition_columns(writer) else ""
