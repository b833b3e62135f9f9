"""What each slot did when. A slot is a row, or *lane*, and its attempts are bars in that lane."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from asyncmr.master.scheduler.stage import Attempt
from asyncmr.master.status.attempts import colour, has_failed

MAX_LANES = 64
# Merging can always get below this: it leaves each lane one bar of each colour, and there are ten at most.
MAX_BARS = 1200
# Later kinds are drawn over earlier ones.
_KINDS = ("first", "withdrawn", "retry", "backup", "failed")

_Lane = tuple[str, str, int]  # A worker's name and id, and one of its slots.


@dataclass(slots=True)
class _Bar:
    """`count` attempts of one colour, which took `seconds` together. `attempt` is the first."""

    start: float
    end: float
    seconds: float
    attempt: Attempt
    count: int = 1


class Timeline:
    """Time is cut into cells. Attempts of one colour that start in one cell of a lane share a bar.

    Whenever there are too many bars, the cells double in length.
    """

    def __init__(self) -> None:
        self._cell_seconds = 2.0**-14
        self._lanes: set[_Lane] = set()
        self._bars: dict[tuple[_Lane, int, str, str], _Bar] = {}

    def copy(self) -> Timeline:
        other = Timeline()
        other._cell_seconds, other._lanes = self._cell_seconds, set(self._lanes)
        other._bars = {key: replace(bar) for key, bar in self._bars.items()}
        return other

    def add(self, attempt: Attempt, slot: int, start: float, end: float, is_retry: bool) -> None:
        lane = attempt.start.worker_name, attempt.start.worker, slot
        if lane not in self._lanes:
            if len(self._lanes) >= MAX_LANES:
                return
            self._lanes.add(lane)
        kind = _kind(attempt, is_retry)
        key = (
            lane,
            int(start / self._cell_seconds),
            colour(attempt.task.stage) if kind == "first" else kind,
            kind,
        )
        self._merge([(key, _Bar(start, end, end - start, attempt))])
        while len(self._bars) > MAX_BARS:
            bars, self._bars = self._bars, {}
            self._cell_seconds *= 2
            self._merge(((at, cell // 2, ink, kind), bar) for (at, cell, ink, kind), bar in bars.items())

    def lanes(self) -> list[dict[str, Any]]:
        bars: dict[_Lane, list[dict[str, Any]]] = {lane: [] for lane in sorted(self._lanes)}
        for (lane, _, ink, kind), bar in sorted(self._bars.items(), key=lambda it: _KINDS.index(it[0][3])):
            bars[lane].append(
                {
                    "start": bar.start,
                    # Drawn over their whole span, a few scattered failures would hide all that went well.
                    "end": bar.end if kind == "first" else min(bar.end, bar.start + bar.seconds),
                    "phase": bar.attempt.task.stage.name,
                    "colour": ink,
                    "kind": kind,
                    "attempts": bar.count,
                    "attempt": bar.attempt.name,
                    "running": bar.attempt.outcome is None,
                }
            )
        return [{"worker": name, "slot": slot, "bars": each} for (name, _, slot), each in bars.items()]

    def _merge(self, bars: Iterable[tuple[tuple[_Lane, int, str, str], _Bar]]) -> None:
        for key, bar in bars:
            if (known := self._bars.setdefault(key, bar)) is not bar:
                known.start, known.end = min(known.start, bar.start), max(known.end, bar.end)
                known.count += bar.count
                known.seconds += bar.seconds


def _kind(attempt: Attempt, is_retry: bool) -> str:
    if has_failed(attempt):
        return "failed"
    if attempt.start.backup:
        return "backup"
    if attempt.outcome and attempt.outcome.verdict == "withdrawn":
        return "withdrawn"
    return "retry" if is_retry else "first"
