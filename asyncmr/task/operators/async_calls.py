"""Runs the calls of an `async def` function side by side, and gives their output in input order."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import uvloop

from asyncmr.process import progress
from asyncmr.task import bad_records
from asyncmr.task.attempt import Mark, RunningAttempt
from asyncmr.task.call_site import CallMark, CallSite, Shown
from asyncmr.task.context import CLOSERS, HeldCounts, SlotValues, call_path, held_counts
from asyncmr.task.plain_calls import results
from asyncmr.task.spool import MEMORY_BYTES, Pickled, Spool, copier

# Finished calls wait for an earlier, slower one. Up to this many times `concurrency` calls are held.
_WINDOW_FACTOR = 8
_WINDOW_BYTES = 16 * 2**20
_CLOSING_SECONDS = 2


class _JobLoop:
    """An event loop for each job in a slot, since `mr.per_slot` values such as sessions are bound to one."""

    def __init__(self, slot_values: SlotValues) -> None:
        self.loop = uvloop.new_event_loop()
        self._closers = slot_values.setdefault(CLOSERS, [])

    def wait(self, futures: Iterable[asyncio.Future[Any]]) -> None:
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
    task: asyncio.Task[Spool]
    input_bytes: int
    output_bytes: int
    counts: HeldCounts | None


class _Window:
    """The calls that have been started, and whose output has not been given yet."""

    def __init__(self, attempt: RunningAttempt, concurrency: int) -> None:
        slot_values = attempt.progress.slot_values
        if _JobLoop not in slot_values:
            slot_values[_JobLoop] = _JobLoop(slot_values)
        self._runner: _JobLoop = slot_values[_JobLoop]
        self._attempt, self._concurrency, self._turns = attempt, concurrency, asyncio.Semaphore(concurrency)
        self.pending: deque[_Call] = deque()
        self._input_bytes = self._output_bytes = 0
        self._last_output_bytes = MEMORY_BYTES  # A call's output is taken to be as large as the last one's.

    def start(
        self,
        output_of: Callable[[], Awaitable[Spool]],
        mark: Mark,
        input_bytes: int,
        counts: HeldCounts | None,
    ) -> None:
        task = self._runner.loop.create_task(self._call(output_of, mark, counts))
        self.pending.append(_Call(mark, task, input_bytes, self._last_output_bytes, counts))
        self._input_bytes += input_bytes
        self._output_bytes += self._last_output_bytes
        self._attempt.async_calls_pending += 1

    async def _call(
        self, output_of: Callable[[], Awaitable[Spool]], mark: Mark, counts: HeldCounts | None
    ) -> Spool:
        async with self._turns:
            call_path.set(mark.path)
            held_counts.set(counts)
            try:
                output = await output_of()
            except SystemExit:  # It ends the loop at once, whichever call is being waited for.
                self._attempt.blamed = self._attempt.blamed or mark
                raise
            progress.current.steps += 1
            self._last_output_bytes = output.peak_bytes
            return output

    def oldest(self) -> _Call:
        """Wait for the oldest call to end, and take it out of the window."""
        call = self.pending[0]
        if not call.task.done():
            first, last = call.mark.position, self.pending[-1].mark.position
            self._attempt.crash_note.note_stretch(first, last + 1 - first)
            self._attempt.awaited_calls = self.pending
            self._runner.wait([call.task])
            self._attempt.awaited_calls = ()
        self.pending.popleft()
        self._input_bytes -= call.input_bytes
        self._output_bytes -= call.output_bytes
        self._attempt.async_calls_pending -= 1
        return call

    def is_full(self) -> bool:
        if self._input_bytes > self._attempt.run.settings.budget_bytes // 2:
            return True
        if self._input_bytes + self._output_bytes > _WINDOW_BYTES:
            return len(self.pending) > self._concurrency
        return len(self.pending) >= self._concurrency * _WINDOW_FACTOR

    def close(self) -> None:
        tasks = [each.task for each in self.pending]
        self._attempt.async_calls_pending -= len(tasks)
        if [task for task in tasks if task.cancel()]:
            self._runner.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # Seen, or asyncio would log it.


def async_calls(
    attempt: RunningAttempt,
    function: Callable[..., Any],
    items: Iterable[Any],
    spread: bool,
    concurrency: int,
) -> Iterator[Any]:
    """For a map or a reduce, whose items are the records or the keys of the task's input."""
    return attempt.closed_at_end(_input_calls(attempt, function, items, spread, concurrency))


def _input_calls(
    attempt: RunningAttempt,
    function: Callable[..., Any],
    items: Iterable[Any],
    spread: bool,
    concurrency: int,
) -> Generator[Any]:
    def oldest() -> Iterator[Any]:
        mark, task, _, _, counts = window.oldest()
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
        while window.pending:
            yield from oldest()

    arguments: tuple[Any, ...]
    has_crashed, is_skipping = bool(attempt.run.assignment.crashed_in), bad_records.is_skipping(attempt)
    with closing(_Window(attempt, concurrency)) as window:
        for item in bad_records.admitted(attempt, items, noting=False):
            mark, counts = attempt.mark(), HeldCounts() if is_skipping else None
            if is_alone := has_crashed and bad_records.runs_alone(attempt, mark.position):
                yield from all_pending()
                attempt.crash_note.note(mark.describe(exactly=False))
            arguments, input_bytes = (item,), _text_bytes(item)
            if spread:
                values = Spool(item[1])  # A key's values are only there until the next key is taken.
                arguments, input_bytes = (item[0], _watched(values)), input_bytes + values.peak_bytes
            window.start(partial(_output_of, function, *arguments), mark, input_bytes, counts)
            if is_alone:
                yield from oldest()
                attempt.crash_note.note(None)
            while window.is_full():
                yield from oldest()
        yield from all_pending()


def site_calls(site: CallSite, outputs_of: Callable[[Any], Any], concurrency: int) -> Iterator[Any]:
    """For a dataset's operator, anywhere in a stage."""
    return site.attempt.closed_at_end(_SiteCalls(site, outputs_of, concurrency).outputs())


class _SiteCalls:
    """A call's counters count when its output is taken, so those of calls that were not needed never do."""

    def __init__(self, site: CallSite, outputs_of: Callable[[Any], Any], concurrency: int) -> None:
        self._site, self._attempt, self._outputs_of = site, site.attempt, outputs_of
        self._window = _Window(site.attempt, concurrency)

    def outputs(self) -> Generator[Any]:
        site, attempt = self._site, self._attempt
        has_crashed = bool(attempt.run.assignment.crashed_in)
        with closing(self._window) as window:
            for record in site.records():
                # The operator before this one may change its record once it is asked for the next.
                copy = copier(record)
                mark = site.mark(Shown(copy))
                if not has_crashed:
                    self._start(copy, mark, record)
                    while window.is_full():
                        yield from self._oldest()
                    continue
                with attempt.crash_note.noting(None):  # The record just taken is not the one that runs.
                    yield from self._after_a_crash(copy, mark, record)
            while window.pending:
                yield from self._oldest()

    def _after_a_crash(self, copy: Callable[[], Any], mark: CallMark, record: Any) -> Iterator[Any]:
        attempt, window = self._attempt, self._window
        is_alone = mark.source is not None and bad_records.runs_alone(attempt, mark.position)
        while is_alone and window.pending:
            yield from self._oldest()
        if is_alone and not attempt.async_calls_pending:  # Another operator's calls would run meanwhile.
            attempt.crash_note.note(mark.for_crash_note())
        self._start(copy, mark, record)
        while window.is_full() or (is_alone and window.pending):
            yield from self._oldest()

    def _start(self, copy: Callable[[], Any], mark: CallMark, record: Any) -> None:
        input_bytes = len(copy.data) if isinstance(copy, Pickled) else _text_bytes(record)
        self._window.start(partial(self._output, copy), mark, input_bytes, HeldCounts())

    async def _output(self, copy: Callable[[], Any]) -> Spool:
        try:
            return await _output_of(self._outputs_of, copy())
        except Exception as error:
            if not bad_records.may_skip(self._attempt, error):
                raise
        if counts := held_counts.get():
            counts.counters = {}
        return await _output_of(self._outputs_of, copy())

    def _oldest(self) -> Iterator[Any]:
        attempt = self._attempt
        behind, attempt.blamed = attempt.blamed, None  # An earlier async operator's input.
        stretch = attempt.crash_note.stretch
        mark, task, _, _, counts = self._window.oldest()
        assert isinstance(mark, CallMark) and counts
        try:
            output = task.result()
        except BaseException as error:
            if not (isinstance(error, Exception) and bad_records.may_skip(attempt, error)):
                self._site.fail(error, mark)
            self._site.leave_out(error, mark)
        else:
            counts.settle(succeeded=True)
            attempt.crash_note.note_stretch(mark.position, 1)
            attempt.blamed, reading = mark.source, attempt.progress.path
            attempt.progress.path = mark.path or reading
            yield from output
            attempt.progress.path = reading
        attempt.blamed = behind
        attempt.crash_note.note_stretch(*stretch)


async def _output_of(function: Callable[..., Any], *arguments: Any) -> Spool:
    returned = function(*arguments)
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
