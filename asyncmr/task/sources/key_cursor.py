"""Where a reduce task is in its input."""

from operator import length_hint

from asyncmr.shuffle.groups import GroupFinder, Groups
from asyncmr.task.attempt import KeyMark


class KeyCursor:
    """A quarter of the work is taken to be loading and sorting, and the rest reducing."""

    def __init__(self, group_finder: GroupFinder) -> None:
        self._group_finder = group_finder
        self.groups: Groups | None = None
        self.loaded_fraction = 0.0
        self.rows = 0

    def mark(self) -> KeyMark | None:
        groups = self.groups
        taken = len(groups.keys) - length_hint(groups.cursor) if groups else 0
        return KeyMark(groups.keys_before + taken - 1, groups.keys[taken - 1]) if groups and taken else None

    def position(self) -> int:
        groups = self.groups
        return groups.keys_before + len(groups.keys) - length_hint(groups.cursor) if groups else 0

    def fraction(self) -> float:
        done = self.groups.rows_done() if self.groups else self._group_finder.rows
        return min(1.0, self.loaded_fraction / 4 + 0.75 * done / max(self.rows, 1))

    def marker(self) -> object:
        groups = self.groups
        cursors = (groups.rows_done(), length_hint(groups.values_cursor)) if groups else None
        return self._group_finder.rows, cursors
