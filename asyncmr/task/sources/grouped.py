"""Pairs in which equal keys are neighbours: what every operator on groups takes."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from asyncmr.shuffle.groups import GroupedBlock, Groups
from asyncmr.task.streams import Stream


class GroupedStream(Stream):
    """Its records are `(key, values)`.

    `reader` describes the user's function that will take them, for errors. It is "" if there is none.
    """

    @abstractmethod
    def sorted_blocks(self, reader: str) -> Iterator[GroupedBlock]: ...

    def groups(self, reader: str) -> Groups:
        return Groups(self.sorted_blocks(reader))

    def records(self) -> Iterator[Any]:
        return iter(self.groups(""))
