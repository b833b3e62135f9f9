"""The external merge sort: a stable sort of any number of blocks within a memory budget.

What fits the budget is sorted in memory. More is written to disk as sorted runs, which are merged at most
`fan_in` at a time.

A merge works on blocks, not on single rows. It holds the next block or two of each run in memory. Any row
that sorts no later than the smallest of those blocks' last rows is safe to output, because nothing still on
disk can come before it. The safe rows of all runs, the *window*, are joined and sorted in memory.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from asyncmr.shuffle import spill
from asyncmr.shuffle.block import MAX_FOOTPRINT_BYTES, Block
from asyncmr.shuffle.buffer import MIXING_FACTOR, Buffer
from asyncmr.shuffle.large_values import LargeValues
from asyncmr.wire.execution import Segment

MAX_FAN_IN = 64
_OUTPUT_BYTES = 1024 * 1024
_MIN_RUN_BLOCK_BYTES = 128 * 1024


class ExternalSort:
    """Call `add` for each block, then `sorted` once, then `close`.

    Run files are named `prefix` plus a number.
    """

    def __init__(self, budget_bytes: int, prefix: str) -> None:
        self._budget_bytes = min(budget_bytes, MAX_FOOTPRINT_BYTES)
        self._prefix = prefix
        self._fan_in = max(2, min(MAX_FAN_IN, self._budget_bytes // (4 * _MIN_RUN_BLOCK_BYTES)))
        # A merge holds up to two blocks of each run.
        self._run_footprint_bytes = max(1, self._budget_bytes // (2 * self._fan_in))
        self._runs: list[_SortedRun] = []
        self._held = Buffer(self._budget_bytes)
        self._types: set[object] = set()
        self._large = LargeValues(f"{prefix}large")
        self.runs_written = 0

    def add(self, block: Block) -> None:
        if block.is_large_row:
            block = self._large.set_aside(block)
        if self._held.rows and self._held.footprint_with(block) > self._budget_bytes:
            self._spill()
        self._held.add(block)
        if len(self._types) < 2:
            self._types.add(block.types)

    def sorted(self) -> Iterator[Block]:
        """All the rows in order.

        Read a block's values through `with_values()`, and before calling `close`.
        """
        return chain.from_iterable(map(self._large.restored, self._sorted()))

    def _sorted(self) -> Iterator[Block]:
        if not self._runs:
            yield from self._held.take().sorted(_OUTPUT_BYTES) if self._held.rows else ()
            return
        self._spill()
        while len(self._runs) > (fan_in := self._widest_merge()):
            self._merge_some(fan_in)
        yield from _merge(self._runs, _OUTPUT_BYTES)

    def close(self) -> None:
        """Delete what is left of the runs."""
        self._large.close()
        for number in range(self.runs_written):
            Path(f"{self._prefix}{number}").unlink(missing_ok=True)

    def _spill(self) -> None:
        self._runs.append(self._write_run(self._held.take().sorted(_OUTPUT_BYTES)))
        self._held.release()

    def _write_run(self, blocks: Iterable[Block]) -> _SortedRun:
        path = f"{self._prefix}{self.runs_written}"
        self.runs_written += 1
        limit = self._run_footprint_bytes
        pieces = (
            piece
            for block in blocks
            for piece in block.pieces(limit * block.size_bytes // block.footprint_bytes)
        )
        return _SortedRun(spill.append(path, pieces))

    def _widest_merge(self) -> int:
        """How many runs to merge at once: fewer if rows are very large, or columns differ in type."""
        largest = max(segment.length for run in self._runs for segment in run.segments)
        fan_in = min(self._fan_in, self._budget_bytes // (3 * largest))
        return max(2, fan_in // MIXING_FACTOR if len(self._types) > 1 else fan_in)

    def _merge_some(self, fan_in: int) -> None:
        """One pass that merges just enough runs to leave `fan_in` of them.

        Only neighbours merge, which keeps the sort stable.
        """
        merged: list[_SortedRun] = []
        waiting = self._runs
        while len(waiting) > 1 and (excess := len(merged) + len(waiting) - fan_in) > 0:
            count = min(fan_in, excess + 1)
            merged.append(self._write_run(_merge(waiting[:count], _OUTPUT_BYTES)))
            waiting = waiting[count:]
        self._runs = merged + waiting


class _SortedRun:
    """A sorted file. `head` holds the rows that have been read from it but not yet merged."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments
        self._next = 0
        self.head: Block | None = None

    @property
    def has_more(self) -> bool:
        return self._next < len(self.segments)

    def top_up(self) -> None:
        """Read the next segment if `head` is running low. The file is deleted after its last segment."""
        if not self.has_more:
            return
        segment = self.segments[self._next]
        if self.head is None or 2 * self.head.size_bytes < segment.length - 1024:
            (block,) = spill.read([segment])
            self.head = block if self.head is None else Block.concat([self.head, block])
            self._next += 1
            if not self.has_more:
                Path(segment.path).unlink(missing_ok=True)


def _merge(runs: list[_SortedRun], limit_bytes: int) -> Iterator[Block]:
    while True:
        for run in runs:
            run.top_up()
        heads = [(run, run.head) for run in runs if run.head is not None]
        if not heads:
            return
        # `bound` is the smallest last row of the runs that have more on disk. Ties go to the earlier run.
        lasts = [
            (head.position(len(head) - 1), place) for place, (run, head) in enumerate(heads) if run.has_more
        ]
        bound = min(lasts, default=None)
        window, rows = [], 0
        for place, (run, head) in enumerate(heads):
            count = len(head)
            if bound is not None:
                search = bisect_right if place <= bound[1] else bisect_left
                count = search(range(count), bound[0], key=head.position)
            # A reducer gets a key in the form that was added first (`1` or `1.0`), which is in the earliest
            # run that has the key. With ranks, the window may hold none of that run's rows for it. So one
            # extra row of each run joins the sort: it supplies the form, sorts last, and is dropped below.
            part = head[: count if head.ranks is None else count + 1]
            if len(part):
                window.append(part)
            rows += count
            run.head = head[count:] if count < len(head) else None
        del heads
        for block in window if len(window) == 1 else Block.concat(window).sorted(limit_bytes):
            if rows > 0:
                yield block[:rows]
            rows -= len(block)
