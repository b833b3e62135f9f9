"""Picks the lines to show from what a job's tasks have printed: each attempt's once, up to a bound."""

from collections import Counter
from collections.abc import Iterable

from asyncmr.wire.jobs import Printed

_MAX_LINES = 1000
_MAX_CHARACTERS = 64 * 1024
_LEFT_OUT = "Note: the tasks have printed more than is shown here"


class NewLines:
    """A running attempt's text comes again and again, with its two streams joined and its start cut off.

    So a line is recognised by its text alone: it is new if it occurs more often than it was shown.
    """

    def __init__(self) -> None:
        self._shown: dict[int, Counter[str]] = {}
        self._lines = self._characters = 0

    def take(self, prints: Iterable[Printed]) -> list[str]:
        new: list[str] = []
        for printed in () if self._is_full() else prints:
            *lines, unfinished = printed.text.replace("\r\n", "\n").split("\n")
            if unfinished and printed.is_final:
                lines.append(unfinished)
            shown, seen = self._shown.setdefault(printed.attempt, Counter()), Counter[str]()
            for line in lines:
                seen[line] += 1
                if seen[line] > shown[line]:
                    shown[line] += 1
                    self._lines, self._characters = self._lines + 1, self._characters + len(line)
                    if self._is_full():
                        return [*new, _LEFT_OUT]
                    new.append(line)
        return new

    def _is_full(self) -> bool:
        return self._lines > _MAX_LINES or self._characters > _MAX_CHARACTERS
