"""What each slot did when, in a bounded number of bars."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from asyncmr.master.scheduler.stage import Attempt
from asyncmr.master.status.attempts import attempt_name, has_failed

MAX_LANES = 64
# Above lanes x phases x kinds, which is what merging can always reach.
MAX_BARS = 1200
# Later kinds are drawn over earlier ones.
_KINDS = ("first", "withdrawn", "retry", "backup", "failed")

_Lane = tuple[str, str, int]  # A worker's name and id, and one of its slots.


@dataclass(slots=True)
class _Bar:
    """`count` attempts of one phase and kind, which took `seconds` together. `attempt` is the first."""

    start: float
    end: float
    seconds: float
    attempt: Attempt
    count: int = 1


class Timeline:
    """Alike attempts that start within one cell of time share a bar; cells grow until the bars are few."""

    def __init__(self) -> None:
        self._cell_seconds = 2.0**-14
        self._lanes: set[_Lane] = set()
        self._bars: dict[tuple[_Lane, int, str, str], _Bar] = {}

    def copy(self) -> "Timeline":
        other = Timeline()
        other._cell_seconds, other._lanes = self._cell_seconds, set(self._lanes)
        other._bars = {key: replace(bar) for key, bar in self._bars.items()}
        return other

    def add(self, attempt: Attempt, slot: int, start: float, end: float) -> None:
        lane = attempt.start.worker_name, attempt.start.worker, slot
        if lane not in self._lanes:
            if len(self._lanes) >= MAX_LANES:
                return
            self._lanes.add(lane)
        key = lane, int(start / self._cell_seconds), _phase(attempt), _kind(attempt)
        self._merge([(key, _Bar(start, end, end - start, attempt))])
        while len(self._bars) > MAX_BARS:
            bars, self._bars = self._bars, {}
            self._cell_seconds *= 2
            self._merge(((at, cell // 2, phase, kind), bar) for (at, cell, phase, kind), bar in bars.items())

    def lanes(self) -> list[dict[str, Any]]:
        bars: dict[_Lane, list[dict[str, Any]]] = {lane: [] for lane in sorted(self._lanes)}
        for (lane, _, phase, kind), bar in sorted(self._bars.items(), key=lambda it: _KINDS.index(it[0][3])):
            bars[lane].append(
                {
                    "start": bar.start,
                    # Drawn over their whole span, a few scattered failures would hide all that went well.
                    "end": bar.end if kind == "first" else min(bar.end, bar.start + bar.seconds),
                    "phase": phase,
                    "kind": kind,
                    "attempts": bar.count,
                    "attempt": attempt_name(bar.attempt),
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


def _kind(attempt: Attempt) -> str:
    if has_failed(attempt):
        return "failed"
    if attempt.start.backup:
        return "backup"
    if attempt.outcome and attempt.outcome.verdict == "withdrawn":
        return "withdrawn"
    return "retry" if attempt.number > 1 else "first"


def _phase(attempt: Attempt) -> str:
    """A plan may have thousands of stages, so those that run operators are drawn as maps or reduces."""
    stage = attempt.task.stage
    if not stage.spec.operators:
        return stage.name
    return "reduce" if stage.spec.reads_partitions else "map"
