"""Runs the calls of an `async def` function side by side, and gives their output in input order."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import uvloop

from asyncmr.process import progress
from asyncmr.task import bad_records
from asyncmr.task.attempt import Mark, RunningAttempt
from asyncmr.task.context import CLOSERS, HeldCounts, SlotValues, call_path, held_counts
from asyncmr.task.plain_calls import results
from asyncmr.task.spool import MEMORY_BYTES, Spool

# Finished calls wait for a slow one before them; this many, for each that may run.
_WINDOW_FACTOR = 8
_WINDOW_BYTES = 16 * 2**20
_CLOSING_SECONDS = 2


class _JobLoop:
    """One event loop a slot and job, since `mr.per_slot` values such as sessions are bound to theirs."""

    def __init__(self, slot_values: SlotValues) -> None:
        self.loop = uvloop.new_event_loop()
        self._closers = slot_values.setdefault(CLOSERS, [])

    def wait(self, futures: "Iterable[asyncio.Future[Any]]") -> None:
        if asyncio._get_running_loop() is None:
            self.loop.run_until_complete(asyncio.wait(futures))
            return
        # A sequential run is called from a driver's loop, and loops do not nest.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.loop.run_until_complete, asyncio.wait(futures)).result()

    def __del__(self) -> None:
        if not self.loop.is_running():
            if self._closers:
                self.wait([self.loop.create_task(self._close_values())])
            self.loop.close()

    async def _close_values(self) -> None:
        """Neither an error nor slowness here may hurt the slot's next job."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await asyncio.gather(*(close() for close in self._closers), return_exceptions=True)


class _Call(NamedTuple):
    mark: Mark
    task: "asyncio.Task[Spool]"
    input_bytes: int
    output_bytes: int
    counts: HeldCounts | None


def async_calls(
    attempt: RunningAttempt,
    function: Callable[..., Any],
    items: Iterable[Any],
    spread: bool,
    concurrency: int,
) -> Iterator[Any]:
    slot_values = attempt.progress.slot_values
    if _JobLoop not in slot_values:
        slot_values[_JobLoop] = _JobLoop(slot_values)
    runner: _JobLoop = slot_values[_JobLoop]
    turns = asyncio.Semaphore(concurrency)
    pending: deque[_Call] = deque()
    pending_input_bytes = pending_output_bytes = 0
    output_bytes = MEMORY_BYTES  # A call's output is taken to be as large as the last one's.

    async def call(arguments: tuple[Any, ...], mark: Mark, counts: HeldCounts | None) -> Spool:
        nonlocal output_bytes
        async with turns:
            call_path.set(mark.path)
            held_counts.set(counts)
            try:
                output = await _output_of(function(*arguments))
            except SystemExit:  # It ends the loop at once, whichever call is being waited for.
                attempt.blamed = attempt.blamed or mark
                raise
            progress.current.steps += 1
            output_bytes = output.peak_bytes
            return output

    def oldest() -> Iterator[Any]:
        nonlocal pending_input_bytes, pending_output_bytes
        mark, task, its_input_bytes, its_output_bytes, counts = pending[0]
        if not task.done():
            attempt.crash_note.note_stretch(mark.position, pending[-1].mark.position + 1 - mark.position)
            runner.wait([task])
        pending.popleft()
        pending_input_bytes -= its_input_bytes
        pending_output_bytes -= its_output_bytes
        attempt.blamed = mark
        try:
            output = task.result()
        except Exception as error:
            if not bad_records.may_skip(attempt, error):
                raise
            bad_records.accuse(attempt, mark, error)
            output = None
        if counts:
            counts.settle(succeeded=output is not None)
        yield from output or ()
        attempt.blamed = None

    def all_pending() -> Iterator[Any]:
        while pending:
            yield from oldest()

    def is_full() -> bool:
        if pending_input_bytes > attempt.run.settings.budget_bytes // 2:
            return True
        is_heavy = pending_input_bytes + pending_output_bytes > _WINDOW_BYTES
        return len(pending) > concurrency if is_heavy else len(pending) >= concurrency * _WINDOW_FACTOR

    arguments: tuple[Any, ...]
    has_crashed, is_skipping = bool(attempt.run.assignment.crashed_in), bad_records.is_skipping(attempt)
    try:
        for item in bad_records.admitted(attempt, items, noting=False):
            mark, counts = attempt.mark(), HeldCounts() if is_skipping else None
            if is_alone := has_crashed and bad_records.runs_alone(attempt, mark.position):
                yield from all_pending()
                attempt.crash_note.note(mark.describe(exactly=False))
            arguments, input_bytes = (item,), _text_bytes(item)
            if spread:
                values = Spool(item[1])  # A key's values are only there until the next key is taken.
                arguments, input_bytes = (item[0], _watched(values)), input_bytes + values.peak_bytes
            started = runner.loop.create_task(call(arguments, mark, counts))
            pending.append(_Call(mark, started, input_bytes, output_bytes, counts))
            pending_input_bytes += input_bytes
            pending_output_bytes += output_bytes
            if is_alone:
                yield from oldest()
                attempt.crash_note.note(None)
            while is_full():
                yield from oldest()
        yield from all_pending()
    finally:
        tasks = [each.task for each in pending]
        if [task for task in tasks if task.cancel()]:
            runner.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # Seen, or asyncio would log it.


async def _output_of(returned: Any) -> Spool:
    if not inspect.isasyncgen(returned):
        return Spool(results(await returned))
    output = Spool()
    async for result in returned:
        output.append(result)
        progress.current.steps += 1
    return output


def _watched(values: Spool) -> Iterator[Any]:
    for value in values:
        progress.current.steps += 1
        yield value


def _text_bytes(record: object) -> int:
    members = (
        record.values() if isinstance(record, dict) else record if isinstance(record, tuple) else [record]
    )
    return sum(len(member) for member in members if isinstance(member, str | bytes))
