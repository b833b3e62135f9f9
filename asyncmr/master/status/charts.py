"""The geometry of the charts. It goes into SVG attributes, as the pages' security policy bars inline CSS."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

_ACTIVITIES = ("reading", "user code", "combining", "spilling", "fetching", "merging", "writing")
_TICK_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)
_MOST_TICKS = 6


def share(part: float, whole: float) -> str:
    return f"{100 * min(1.0, max(0.0, part / whole)) if whole > 0 else 0:.2f}%"


def ticks(seconds: float) -> list[tuple[str, str]]:
    """The place and label of round times, none so far right that its label would be cut."""
    hours = 3600 * (1 + seconds // (3600 * _MOST_TICKS))
    step = next((step for step in _TICK_SECONDS if seconds / step <= _MOST_TICKS), hours)
    unit, name = (3600, "h") if step >= 3600 else (60, "min") if step >= 60 else (1, "s")
    times = [step * count for count in range(int(0.93 * seconds / step) + 1)]
    return [(share(at, seconds), f"{at / unit:g} {name}" if at else "0") for at in times]


def area(rates: Sequence[float], bin_seconds: float, seconds: float) -> str:
    """The points of a line through the bins' middles, in a box of 1000 by 100 that the peak fills."""
    peak, width = max(rates) or 1, 1000 * bin_seconds / max(seconds, bin_seconds)
    heights = [100 - 94 * rate / peak for rate in rates]
    middles = (f"{min(1000, (index + 0.5) * width):.0f},{y:.0f}" for index, y in enumerate(heights))
    return f"0,{heights[0]:.0f} {' '.join(middles)} 1000,{heights[-1]:.0f}"


def activities(seconds: Mapping[str, float]) -> list[tuple[str, float, float]]:
    """Each activity that took any time, in the order in which a record meets them: name, start and length."""
    known = [name for name in _ACTIVITIES if name in seconds]
    names = [name for name in dict.fromkeys([*known, *seconds]) if seconds[name] > 0]
    lengths = [seconds[name] for name in names]
    return list(zip(names, accumulate(lengths, initial=0.0), lengths, strict=False))
