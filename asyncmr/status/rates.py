"""Bytes moved over time, in a bounded number of bins."""

from typing import Literal, TypeAlias

Flow: TypeAlias = Literal["input", "shuffle", "output"]

FLOWS: tuple[Flow, ...] = ("input", "shuffle", "output")
_BINS = 128


class Rates:
    """Times count from the job's start. The bins double in width whenever the job outgrows them."""

    def __init__(self) -> None:
        self.bin_seconds = 1 / 64
        self._bins = {flow: [0.0] * _BINS for flow in FLOWS}

    def copy(self) -> "Rates":
        other = Rates()
        other.bin_seconds, other._bins = self.bin_seconds, {flow: self._bins[flow][:] for flow in FLOWS}
        return other

    def add(self, flow: Flow, start: float, end: float, size_bytes: float) -> None:
        """Spread the bytes evenly from `start` to `end`."""
        if end >= self.bin_seconds * _BINS:
            self._reach(end)
        bins, first, last = self._bins[flow], start / self.bin_seconds, end / self.bin_seconds
        if int(first) == int(last):
            bins[int(last)] += size_bytes
            return
        for index in range(int(first), int(last) + 1):
            bins[index] += size_bytes * (min(last, index + 1) - max(first, index)) / (last - first)

    def bytes_per_second(self, until: float) -> dict[Flow, list[float]]:
        self._reach(until)
        whole, rest = divmod(until, self.bin_seconds)
        # A last bin that has barely begun would make a spike of a few bytes.
        widths = [self.bin_seconds] * int(whole) + [max(rest, self.bin_seconds / 2)]
        return {
            flow: [moved / width for moved, width in zip(bins, widths, strict=False)]
            for flow, bins in self._bins.items()
        }

    def _reach(self, seconds: float) -> None:
        while seconds >= self.bin_seconds * _BINS:
            self.bin_seconds *= 2
            for bins in self._bins.values():
                bins[:] = [*map(sum, zip(bins[::2], bins[1::2], strict=True)), *[0.0] * (_BINS // 2)]
