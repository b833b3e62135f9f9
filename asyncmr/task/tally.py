"""Counting where a Python statement for each record would cost too much."""

from collections.abc import Iterable, Iterator
from itertools import compress, repeat
from operator import length_hint


class Tally:
    """Counts the items that pass through `counting`, and runs no Python code for them.

    Each call of `next` on `ticks` gives True, and counts one too.
    """

    _MOST = 2**62

    def __init__(self) -> None:
        self.ticks = repeat(True, self._MOST)

    @property
    def count(self) -> int:
        return self._MOST - length_hint(self.ticks)

    def counting[T](self, items: Iterable[T]) -> Iterator[T]:
        return compress(items, self.ticks)
