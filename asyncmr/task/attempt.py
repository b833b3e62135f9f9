"""The state of a running attempt: its counters, its timings, and the record that it is working on."""

import reprlib
import time
import weakref
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from asyncmr.formats.base import Writer
from asyncmr.process.inherited.randomness import Seeding
from asyncmr.process.tracebacks import user_traceback
from asyncmr.task.advice import advice_for
from asyncmr.task.context import AttemptProgress, SlotValues
from asyncmr.task.crash_note import CrashNote
from asyncmr.task.products import Products
from asyncmr.task.tally import Tally
from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.execution import RunAttempt, Segment
from asyncmr.wire.jobs import Counters, counter_value
from asyncmr.wire.messages import unpack

if TYPE_CHECKING:
    from asyncio import Task

NO_POSITION = -1
"""The position given to a record that the master must not tell a later attempt to skip."""

_RECORD_CHARACTERS, _KEY_CHARACTERS = 4000, 200
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _RECORD_CHARACTERS
_brief.maxdict = _brief.maxlist = _brief.maxtuple = _brief.maxset = 100


def show(record: object) -> str:
    try:
        return _brief.repr(record)[:_RECORD_CHARACTERS]
    except ValueError:  # An int with more digits than Python will print.
        return f"<{type(record).__name__}>"


def show_key(key: object) -> str:
    return show(key)[:_KEY_CHARACTERS]


class Mark(Protocol):
    """A reference to an input record (for a reducer, a key), kept in case an error has to name it."""

    @property
    def position(self) -> int: ...

    @property
    def path(self) -> str | None: ...

    def describe(self, exactly: bool = True) -> BadRecord:
        """The record and where it is, as text. Finding its line `exactly` may mean reading up to it."""


@dataclass(frozen=True, slots=True)
class KeyMark:
    """A negative position marks a key that cannot be skipped."""

    position: int
    key: Any
    noun: str = "the key"
    path: None = None

    def describe(self, exactly: bool = True) -> BadRecord:
        return BadRecord(self.position, self.noun, show(self.key))


class Cursor(Protocol):
    """Where an attempt is in its input. `fraction` and `marker` are called from another thread."""

    def mark(self) -> Mark | None: ...

    def position(self) -> int:
        """The position of the next record."""

    def fraction(self) -> float: ...

    def marker(self) -> object:
        """A value that changes whenever the attempt takes more input. It shows that it is not stuck."""


class AsyncCall(Protocol):
    @property
    def task(self) -> Task[Any]: ...


class RunningAttempt:
    """All that the source, the operators and the sinks of one attempt share.

    `writers` has the writer of each of the job's outputs.
    """

    def __init__(
        self,
        run: RunAttempt,
        writers: Sequence[Writer],
        crash_note: CrashNote,
        seeding: Seeding,
        slot_values: SlotValues,
    ) -> None:
        assignment = run.assignment
        self.run, self.spec, self.writers, self.crash_note = run, assignment.spec, writers, crash_note
        self.scratch_prefix = f"{run.scratch}/attempt-{assignment.id}-"
        self.progress = AttemptProgress(assignment, f"{self.scratch_prefix}extra", seeding, slot_values)
        self.products = Products()
        self.cursor: Cursor | None = None
        self.counts: Counters = {}  # The built-in counters.
        self.records_written, self._taken_again = Tally(), Tally()
        self.files_staged: dict[str, int] = defaultdict(int)  # Parts, and side files.
        # `bad_records` explains these. `retrying` has the positions of the suspects while they are tried
        # again. The output `is_tainted` if it holds something from a call that then failed.
        self.skipped: list[BadRecord] = []
        self.suspects: list[BadRecord] = []
        self.retrying: list[int] | None = None
        self.is_tainted = False
        # A built-in reducer has worked on columns; and, that having failed, it is to go key by key.
        self.has_folded_columns = self.folds_by_key = False
        # For an error's message: a description of the user's function that is running, and the record to
        # blame, if that is not the one which the source read last.
        self.function = ""
        self.blamed: Mark | None = None
        self.is_in_map_split = False
        # Whether a dataset's operators run here, and whether the one that has failed can skip records.
        self.is_pipeline = self.could_skip = False
        self.async_calls_pending = 0
        self.awaited_calls: Iterable[AsyncCall] = ()  # While it waits for them, the oldest first.
        self.scratch_numbers = count()
        self.cleanup = ExitStack()
        self.file_read_as_lines = self.advice = ""
        self.activity_seconds: dict[str, float] = defaultdict(float)
        self.activity, self._since = "user code", time.perf_counter()

    def segments(self, edges: Iterable[int]) -> list[Segment]:
        """The segments of shuffle files that came over these edges, given by their indexes in the stage."""
        return [segment for edge in edges for segment in self.run.inputs[edge].segments]

    def summaries(self, edge: int, number: int = 0) -> list[bytes]:
        """For each task of the stage at the other end of the edge, its summary numbered `number`.

        A task may leave several summaries. One that it did not leave is empty.
        """
        by_task: list[list[tuple[int, bytes]]] = [
            unpack(each, list[tuple[int, bytes]]) if each else [] for each in self.run.inputs[edge].summaries
        ]
        return [dict(numbered).get(number, b"") for numbered in by_task]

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

    def in_hand(self) -> Mark | None:
        """The input whose output is being passed on. For an async call, that is behind the cursor."""
        return self.blamed or (self.cursor.mark() if self.cursor else None)

    def closed_at_end[T](self, generator: Generator[T]) -> Generator[T]:
        """Have the generator closed when the attempt ends, in case a later operator stops reading it.

        This is for generators that hold something, such as an open file or running calls.
        """
        reference = weakref.ref(generator)  # One that nobody refers to is closed at once, as usual.

        @self.cleanup.callback
        def close() -> None:
            if alive := reference():
                alive.close()

        return generator

    def note_end_of_input(self) -> None:
        """Note that a crash from now on is not that of an input record.

        A dataset's operators may still be working on records that they have held back. So for them a stretch
        with no position is noted, which makes a later attempt look for the record.
        """
        self.crash_note.note_stretch(NO_POSITION, 1 if self.is_pipeline else 0)

    def stepping[T](self, items: Iterable[T]) -> Iterator[T]:
        """Count each item as progress. This is for items whose reading does not move the cursor."""
        return self._taken_again.counting(items)

    def position(self) -> int:
        return self.cursor.position() if self.cursor else 0

    def marker(self) -> object:
        """A value that changes whenever the attempt makes any progress."""
        moved = self.progress.marker(), self.records_written.count, self._taken_again.count
        return moved, self.counters(), cursor.marker() if (cursor := self.cursor) else None

    def switch(self, activity: str) -> str:
        """Charge the time from now on to `activity`; returns the one so far."""
        now, before = time.perf_counter(), self.activity
        self.activity_seconds[before] += now - self._since
        self.activity, self._since = activity, now
        return before

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        before = self.switch(activity)
        yield
        self.switch(before)  # Not after an error, which belongs to the activity that it came from.

    def timed[T](self, activity: str, items: Iterable[T]) -> Iterator[T]:
        """The items, with the time that each takes to make charged to `activity`."""
        before = self.switch(activity)
        for item in items:
            self.switch(before)
            yield item
            del item
            before = self.switch(activity)
        self.switch(before)

    @property
    def is_in_user_code(self) -> bool:
        return self.activity == "user code"

    def explain(self, error: BaseException) -> str:
        """The error as the user should see it. Any advice on it is kept for the attempt's report."""
        self.advice = advice_for(error, self.file_read_as_lines, self.spec.reads_partitions)
        return user_traceback(error, self.function, self.run.code_dir)

    def culprit(self) -> BadRecord | None:
        """The record to blame for the error that has just been raised, if any.

        Among a dataset's operators, an error of the sink blames none: the source may have read far ahead.
        """
        mark = self.in_hand() if self.is_in_user_code else self.blamed
        if mark is None or (self.is_pipeline and not self.function):
            return None
        return replace(mark.describe(), position=NO_POSITION) if self.is_pipeline else mark.describe()
