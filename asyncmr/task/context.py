"""What user code can ask of the task that it runs in: counters, its identity, per-slot values."""

import inspect
import numbers
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from asyncmr.errors import ContractError, UsageError
from asyncmr.process import progress, reads
from asyncmr.process.inherited.randomness import Seeding
from asyncmr.wire.attempts import Assignment
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, Counters

MAX_COUNTERS = 1000
MAX_COUNTER_NAME = 500
_FACTORY_NOTE = "This came from the factory of an mr.per_slot value, so no record is to blame."

CLOSERS = "closers"
"""The key in `SlotValues` of a list of async functions, which close values when the job is over."""

SlotValues = dict[object, Any]

_values_outside_tasks: SlotValues = {}

call_path: ContextVar[str | None] = ContextVar("call_path", default=None)
"""The input file of one async call, which may be behind the file that is being read."""
_in_factory: ContextVar[bool] = ContextVar("in_factory", default=False)


class HeldCounts:
    """The increments of one async call, which count only if it succeeds.

    `counters` is None once the call has been settled.
    """

    def __init__(self) -> None:
        self.counters: Counters | None = {}

    def settle(self, succeeded: bool) -> None:
        counters, self.counters = self.counters or {}, None
        for name, by in counters.items() if succeeded else ():
            increment(name, by)


held_counts: ContextVar[HeldCounts | None] = ContextVar("held_counts", default=None)


class AttemptProgress(progress.Progress):
    """All that user code changes or asks for while an attempt runs.

    `folder` is where it may put side files, and `path` the input file that is being read. `slot_values` are
    the `per_slot` values of its job, which outlive the attempt.
    """

    def __init__(self, assignment: Assignment, folder: str, seeding: Seeding, values: SlotValues) -> None:
        super().__init__()
        phase = "reduce" if assignment.spec.reduces else "map"
        self.task = CurrentTask(
            assignment.job, phase, assignment.number, assignment.attempt, assignment.spec.reducers, self
        )
        self.folder, self.seeding, self.slot_values = folder, seeding, values
        self.path: str | None = None
        self.counters: Counters = {}


@dataclass(slots=True)
class CurrentTask:
    """The running task. `phase` is "map" or "reduce", `number` counts from 0 and `attempt` from 1."""

    job: str
    phase: str
    _number: int
    attempt: int
    _reducers: int
    _progress: AttemptProgress = field(compare=False)

    def __repr__(self) -> str:
        shown = (
            f"{name}={getattr(self, name)!r}" for name in ("job", "phase", "number", "attempt", "reducers")
        )
        return f"CurrentTask({', '.join(shown)})"

    @property
    def number(self) -> int:
        reads.tell("task", "number")
        return self._number

    @property
    def reducers(self) -> int:
        reads.tell("task", "reducers")
        return self._reducers

    @property
    def path(self) -> str | None:
        """The file that the record in hand comes from; None in a reducer."""
        return call_path.get() or self._progress.path

    @property
    def folder(self) -> str:
        """A local folder of this attempt. If it wins, what is in there appears under `OUT/_extra/`."""
        os.makedirs(self._progress.folder, exist_ok=True)
        return self._progress.folder

    def progress(self) -> None:
        """Tell `--task-timeout` that a long call is getting somewhere."""
        self._progress.steps += 1


def running_attempt() -> AttemptProgress | None:
    return progress.current if isinstance(progress.current, AttemptProgress) else None


def slot_values() -> SlotValues:
    attempt = running_attempt()
    return attempt.slot_values if attempt else _values_outside_tasks


def current_task() -> CurrentTask:
    if (attempt := running_attempt()) is None:
        raise UsageError("mr.current_task() works only inside a job's functions; try mr.testing.run")
    return attempt.task


def increment(name: str, by: float = 1) -> None:
    """Add to a counter. Outside a task this does nothing, so that a function can be tested alone."""
    attempt = progress.current
    if not isinstance(attempt, AttemptProgress) or _in_factory.get():
        return
    if type(by) is not int and type(by) is not float:
        if not isinstance(by, numbers.Real):
            raise ContractError(f"mr.increment({name!r}, {by!r}): a counter adds numbers")
        by = int(by) if isinstance(by, numbers.Integral) else float(by)
    counters = attempt.counters
    if (held := held_counts.get()) is not None and held.counters is not None:
        counters = held.counters
        attempt.steps += 1
    if name not in counters:
        counters.setdefault(_new_name(name, counters), 0)  # Another thread may have come first.
    counters[name] += by


def _new_name(name: object, counters: Counters) -> str:
    if not isinstance(name, str) or len(name) > MAX_COUNTER_NAME:
        raise ContractError(
            f"a counter's name is a str of at most {MAX_COUNTER_NAME} characters: {name!r:.80}"
        )
    if name in BUILT_IN_COUNTERS:
        raise ContractError(f"the counter {name!r} is kept by asyncmr: choose another name")
    if len(counters) >= MAX_COUNTERS:
        raise ContractError(f"a task may have {MAX_COUNTERS} counters: to count by key, yield (key, 1)")
    return str.__str__(name)


class PerSlot[T]:
    """A callable whose value is built once a slot and job: a model, a connection, a table to join.

    If the factory is an `async def`, await the call.
    """

    def __init__(self, factory: Callable[[], T]) -> None:
        if not callable(factory):
            raise UsageError(f"mr.per_slot needs a function that makes the value, not {factory!r:.100}")
        self.factory = factory

    def __call__(self) -> T:
        values = slot_values()
        if self not in values:
            with values.setdefault((self, "turn"), threading.RLock()):
                if self not in values:
                    values[self] = self._build()
        result: T = values[self]() if type(values[self]) is _Awaited else values[self]
        return result

    def _build(self) -> Any:
        seeded: AbstractContextManager[None] = nullcontext()
        if attempt := running_attempt():
            task = f"{attempt.task.phase} {attempt.task._number}"
            seeded = attempt.seeding.for_factory(self, _origin(self.factory), task)
        with _building(), seeded:
            value: Any = self.factory()
        return _Awaited(self.factory, value) if inspect.iscoroutine(value) else _kept(value)


def _origin(factory: Callable[[], Any]) -> str:
    """A name for the factory that is the same on every machine, which its file's path would not be."""
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__qualname__", "")
    return f"{module} {name} {factory.__code__.co_firstlineno if inspect.isfunction(factory) else ''}"


class _Awaited:
    """The value of an async factory. The first caller builds it; if that one fails, the next tries."""

    def __init__(self, factory: Callable[[], Any], unstarted: Any) -> None:
        import asyncio

        unstarted.close()
        self._factory, self._turn, self._built = factory, asyncio.Lock(), list[Any]()

    async def __call__(self) -> Any:
        async with self._turn:
            if not self._built:
                with _building():
                    self._built.append(_kept(await self._factory()))
        return self._built[0]


def _kept[T](value: T) -> T:
    """Return the value, and if it has an async `close`, have that awaited when the job is over.

    The garbage collector closes a file, but it cannot await the closing of an HTTP session.
    """
    close = getattr(type(value), "aclose", None) or getattr(type(value), "close", None)
    if inspect.iscoroutinefunction(close):
        slot_values().setdefault(CLOSERS, []).append(partial(close, value))
    return value


@contextmanager
def _building() -> Iterator[None]:
    """Which task comes first in a slot is chance, so a factory's counters do not count."""
    token = _in_factory.set(True)
    try:
        yield
    except Exception as error:
        if not is_from_a_factory(error):
            vars(error)["_asyncmr_from_a_factory"] = True
            error.add_note(_FACTORY_NOTE)
        raise
    finally:
        _in_factory.reset(token)


per_slot = PerSlot


def is_from_a_factory(error: BaseException) -> bool:
    return "_asyncmr_from_a_factory" in vars(error)
