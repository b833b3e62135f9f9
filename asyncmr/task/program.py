"""What a client pickles and a slot runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from asyncmr.formats.base import Reader, Split, Writer
from asyncmr.job import Job

TaskSplits: TypeAlias = list[tuple[int, Split]]
"""A map task's splits, each with the number of its feed."""


@dataclass(frozen=True, slots=True)
class Feed:
    """How one of the inputs is read, and the map that it has in place of the job's."""

    reader: Reader
    map: Callable[[Any], Any] | None = None


@dataclass(frozen=True, slots=True)
class Program:
    job: Job[Any, Any]
    feeds: tuple[Feed, ...]
    writer: Writer
