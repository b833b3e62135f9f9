"""The state of a running attempt: its counters, its clock, and the record in hand."""

import reprlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, Protocol, TypeVar

from asyncmr.process.inherited.randomness import Seeding
from asyncmr.process.tracebacks import user_traceback
from asyncmr.task.context import AttemptProgress, SlotValues
from asyncmr.task.crash_note import CrashNote
from asyncmr.task.program import Program
from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.execution import RunAttempt
from asyncmr.wire.jobs import Counters, counter_value

T = TypeVar("T")

_RECORD_CHARACTERS = 4000
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _RECORD_CHARACTERS
_brief.maxdict = _brief.maxlist = _brief.maxtuple = _brief.maxset = 100


def show(record: object) -> str:
    try:
        return _brief.repr(record)[:_RECORD_CHARACTERS]
    except ValueError:  # An int with more digits than Python will print.
        return f"<{type(record).__name__}>"


class Mark(Protocol):
    """A record (for a reducer, a key) that was once in hand."""

    @property
    def position(self) -> int: ...

    @property
    def path(self) -> str | None: ...

    def describe(self, exactly: bool = True) -> BadRecord:
        """Finding the exact line may mean reading the file up to it."""


class Cursor(Protocol):
    """Where an attempt is in its input. `fraction` and `marker` are called from another thread."""

    def mark(self) -> Mark | None: ...

    def position(self) -> int:
        """That of the next record."""

    def fraction(self) -> float: ...

    def marker(self) -> object:
        """Something that changes whenever the attempt takes more input."""


class RunningAttempt:
    def __init__(
        self,
        program: Program,
        run: RunAttempt,
        crash_note: CrashNote,
        seeding: Seeding,
        slot_values: SlotValues,
    ) -> None:
        order = run.assignment
        self.program, self.job, self.run, self.crash_note = program, program.job, run, crash_note
        self.scratch_prefix = f"{run.scratch}/attempt-{order.id}-"
        phase, folder = "reduce" if order.phase == "reduce" else "map", f"{self.scratch_prefix}extra"
        self.progress = AttemptProgress(order, phase, run.reducers, folder, seeding, slot_values)
        self.cursor: Cursor | None = None
        self.counts: Counters = {}
        # `bad_records` explains these. Tainted output has something in it from a call that then failed.
        self.skipped: list[BadRecord] = []
        self.suspects: list[BadRecord] = []
        self.retrying: list[int] | None = None
        self.is_tainted = False
        # Whose fault an error is: the function that runs, and a record other than the one in hand.
        self.function = ""
        self.blamed: Mark | None = None
        self.record_numbers = count(1)  # Of the output. Only its repr tells the next without taking it.
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = "user code", time.perf_counter()

    def counters(self) -> Counters:
        """Also called from another thread."""
        merged = self.progress.counters | self.counts | {"skipped_records": len(self.skipped)}
        return {name: counter_value(number) for name, number in merged.items()}

    def count(self, name: str, by: int) -> None:
        self.counts[name] = self.counts.get(name, 0) + by

    def mark(self) -> Mark:
        """The record in hand, for a caller that has just taken one."""
        mark = self.cursor.mark() if self.cursor else None
        assert mark is not None
        return mark

    def position(self) -> int:
        return self.cursor.position() if self.cursor else 0

    def marker(self) -> object:
        moved = self.progress.marker(), repr(self.record_numbers)
        return moved, self.counters(), self.cursor.marker() if self.cursor else None

    def switch(self, stage: str) -> str:
        """Charge the time from now on to `stage`; returns the stage so far."""
        now, before = time.perf_counter(), self._stage
        self.stage_seconds[before] += now - self._since
        self._stage, self._since = stage, now
        return before

    @contextmanager
    def stage(self, stage: str) -> Iterator[None]:
        before = self.switch(stage)
        yield
        self.switch(before)  # Not after an error, which belongs to the stage that it came from.

    def timed(self, stage: str, items: Iterable[T]) -> Iterator[T]:
        """The items, with the time that each takes to make charged to `stage`."""
        before = self.switch(stage)
        for item in items:
            self.switch(before)
            yield item
            del item
            before = self.switch(stage)
        self.switch(before)

    def explain(self, error: BaseException) -> str:
        return user_traceback(error, self.function, self.run.code_dir)

    @property
    def in_map_split(self) -> bool:
        """It runs on after the last record, and one written in C leaves no frame in a traceback."""
        return self.function.startswith("map_split") and self._stage == "user code"

    def culprit(self) -> BadRecord | None:
        in_hand = self.cursor.mark() if self.cursor and self._stage == "user code" else None
        mark: Any = self.blamed or in_hand
        return mark.describe() if mark else None
