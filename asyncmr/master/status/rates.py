"""Bytes moved over time, in a bounded number of bins."""

from itertools import accumulate, pairwise
from typing import Literal

type Flow = Literal["input", "shuffle", "output"]

FLOWS: tuple[Flow, ...] = ("input", "shuffle", "output")
_BINS = 128


class Rates:
    """For each flow, the bytes in each bin of time since the job's start.

    The bins double in width whenever the job outlasts them.
    """

    def __init__(self) -> None:
        self.bin_seconds = 1 / 64
        # Stored as differences between neighbouring bins, so adding a long span changes only its ends.
        self._steps = {flow: [0.0] * (_BINS + 2) for flow in FLOWS}

    def copy(self) -> Rates:
        other = Rates()
        other.bin_seconds, other._steps = self.bin_seconds, {flow: self._steps[flow][:] for flow in FLOWS}
        return other

    def add(self, flow: Flow, start: float, end: float, size_bytes: float) -> None:
        """Spread the bytes evenly from `start` to `end`."""
        if not size_bytes:
            return
        if end >= self.bin_seconds * _BINS:
            self._reach(end)
        steps, first, last = self._steps[flow], start / self.bin_seconds, end / self.bin_seconds
        if int(first) == int(last):
            steps[int(last)] += size_bytes
            steps[int(last) + 1] -= size_bytes
            return
        for edge, rate in ((first, size_bytes / (last - first)), (last, size_bytes / (first - last))):
            steps[int(edge)] += rate * (1 - edge % 1)
            steps[int(edge) + 1] += rate * (edge % 1)

    def bytes_per_second(self, until: float) -> dict[Flow, list[float]]:
        self._reach(until)
        whole, rest = divmod(until, self.bin_seconds)
        # A last bin that has barely begun would make a spike of a few bytes.
        widths = [self.bin_seconds] * int(whole) + [max(rest, self.bin_seconds / 2)]
        return {
            flow: [max(0.0, moved) / width for moved, width in zip(accumulate(steps), widths, strict=False)]
            for flow, steps in self._steps.items()
        }

    def _reach(self, seconds: float) -> None:
        while seconds >= self.bin_seconds * _BINS:
            self.bin_seconds *= 2
            for steps in self._steps.values():
                bins = list(accumulate(steps[:_BINS]))
                wider = [0.0, *map(sum, zip(bins[::2], bins[1::2], strict=True)), *[0.0] * (_BINS // 2 + 2)]
                steps[:] = [after - before for before, after in pairwise(wider)]
