"""`mr.read` and `mr.items`: where a dataset begins."""

import os
from collections.abc import Iterable
from typing import Any, Protocol, overload

from asyncmr.api.dataset import Dataset
from asyncmr.api.job import check_format
from asyncmr.errors import UsageError
from asyncmr.formats.base import Reader
from asyncmr.plan.inputs import one_or_many
from asyncmr.plan.items import hold
from asyncmr.plan.nodes.reading import Items, Read
from asyncmr.plan.options import PathName
from asyncmr.plan.result import Result
from asyncmr.task.origin import Origin
from asyncmr.units import counted


class _Table(Protocol):
    """It iterates as its columns, or as their names."""

    @property
    def columns(self) -> Any: ...


def read(
    inputs: PathName | Result | Iterable[PathName | Result], reader: Reader | None = None
) -> Dataset[Any]:
    """The records of files, folders, globs or results. With no `reader`, it is chosen from what they are."""
    if reader is not None:
        check_format(reader, Reader, "reader")
    given = tuple(map(_source, one_or_many(inputs)))
    if not given:
        raise UsageError("mr.read has no input: give a file, a folder, a glob or an earlier result")
    first = given[0].path if isinstance(given[0], Result) else given[0]
    shown = repr(first) if len(given) == 1 else f"{first!r} and {len(given) - 1:,} more"
    return Dataset(Read((), Origin.of_caller(f"read({shown})"), given, reader))


def _source(given: object) -> str | Result:
    if not isinstance(given, str | os.PathLike | Result):
        raise UsageError(f"mr.read takes paths and results, not {given!r:.100}: for values, use mr.items")
    return given if isinstance(given, Result) else os.fspath(given)


@overload
def items(values: _Table) -> Dataset[Any]: ...


@overload
def items[T](values: Iterable[T]) -> Dataset[T]: ...


def items(values: Any) -> Dataset[Any]:
    """The values, as they are now. An Arrow table or a DataFrame gives a dict for each row."""
    held = hold(values)
    return Dataset(Items((), Origin.of_caller(f"items({counted(held.count, 'record')})"), held))
