"""What a client pickles and a slot runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from asyncmr.api.job import Job
from asyncmr.formats.base import Reader, Split, Writer
from asyncmr.formats.pairs import Pairs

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

    def passes_columns(self, feed: Feed) -> bool:
        """Whether the feed's stored columns go on as they are, with no map to see them."""
        mappers = (feed.map, self.job.map, self.job.map_split, self.job.map_batches)
        return isinstance(feed.reader, Pairs) and all(mapper is None for mapper in mappers)
