"""The lines of a run's graph, which are drawn beside its rows like the branches in a log of commits.

A stage has a dot in a *lane*. A line runs down that lane as far as the last stage that reads it, and bends
into the dot of each such stage. Each row draws its own piece, so rows may have any height.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_LANES, _LANE_PIXELS = 7, 14


@dataclass(slots=True)
class RowLines:
    """Places from the left: the lines that pass `through` the row, and those that bend `into` its `dot`."""

    through: list[int]
    into: list[int] = field(default_factory=list)
    dot: int | None = None
    goes_on: bool = False


def draw(rows: Sequence[dict[str, Any]]) -> tuple[list[RowLines], int]:
    """A piece for each row, and the width of all. A stage that finds no free lane gets no line."""
    last_reader = {source: row["row"] for row in rows for source in row.get("sources", ())}
    lanes: dict[int, int] = {}  # By the row from which the line comes.
    pieces, widest = [], 0
    for row in rows:
        read = [lanes[source] for source in row.get("sources", ()) if source in lanes]
        lanes = {source: lane for source, lane in lanes.items() if last_reader[source] > row["row"]}
        pieces.append(piece := RowLines(list(map(_middle, lanes.values())), list(map(_middle, read))))
        if row["kind"] == "stage":
            lane = min({*range(_LANES + 1)} - {*lanes.values()})
            piece.dot, widest = _middle(lane), max(widest, lane)
            if lane < _LANES and row["row"] in last_reader:
                lanes[row["row"]], piece.goes_on = lane, True
    return pieces, (widest + 1) * _LANE_PIXELS


def _middle(lane: int) -> int:
    return lane * _LANE_PIXELS + _LANE_PIXELS // 2
