"""Samples the stack of a slot's main thread, at each tick of a clock that the template keeps.

A thread of the slot cannot do that fairly. It needs the GIL, and would mostly get it where the task lets go
of it, such as in a `print`. So the template sends a signal, whose handler runs in the main thread itself.

- The main thread blocks the signal, and another thread takes it. Python still runs the handler in the main
  thread, but no system call of the task's is interrupted. No timer of the process is used either.
- During a call into C, the handler has to wait until that returns. So a sample weighs as many ticks as have
  passed since the last one.
"""

import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from random import Random
from types import FrameType

from asyncmr.task.attempt import RunningAttempt
from asyncmr.wire.profiles import Profile, Site, largest_sites
from asyncmr.wire.slot import Observed
from asyncmr.worker.stacks import StackFrame, awaiting_stack, site_of, stack_text, thread_stack, with_source

# Programs have next to no use for this signal, and it does no harm to one that has reset it.
SAMPLE = signal.SIGURG
# Not a round number, or it would fall in step with a loop that sleeps.
TICK_SECONDS = 0.0831

_SITES = 16
_CALLS_TRIED = 64


def ticks() -> int:
    """The template and its slots agree on this, since they read the same clock."""
    return int(time.monotonic() / TICK_SECONDS)


class Profiler:
    """`observe` is for another thread. All else belongs to the main one."""

    def __init__(self) -> None:
        self._main_thread, self._random = threading.get_ident(), Random()
        self._attempt: RunningAttempt | None = None
        self._seconds: dict[Site, float] = defaultdict(float)
        self._sampled_tick = ticks()
        signal.signal(SAMPLE, self._sample)

    def begin(self, attempt: RunningAttempt) -> None:
        self._attempt, self._seconds = attempt, defaultdict(float)

    def end(self) -> Profile:
        attempt, self._attempt = self._attempt, None
        return _profile(self._seconds, attempt.run.code_dir) if attempt else ()

    def observe(self, code_dir: str) -> Observed:
        """Of async calls that are being waited for, the stack is that of the oldest."""
        stack = self._stack(sys._current_frames().get(self._main_thread), oldest=True)
        if (attempt := self._attempt) is None:
            return Observed(stack=stack_text(stack, code_dir))
        seconds = defaultdict(float, self._seconds)
        if (missed := ticks() - self._sampled_tick) > 2:  # It is in a long call.
            seconds[site_of(stack, attempt.activity)] += missed * TICK_SECONDS
        return Observed(_profile(seconds, code_dir), stack_text(stack, code_dir), attempt.progress.path or "")

    def _sample(self, _: int, frame: FrameType | None) -> None:
        with suppress(RecursionError):  # The task may be near the limit, and must not fail for that.
            before, self._sampled_tick = self._sampled_tick, ticks()
            if (attempt := self._attempt) and (count := self._sampled_tick - before):
                self._seconds[site_of(self._stack(frame), attempt.activity)] += count * TICK_SECONDS

    def _stack(self, frame: FrameType | None, oldest: bool = False) -> list[StackFrame]:
        stack = thread_stack(frame)
        calls = list(attempt.awaited_calls) if (attempt := self._attempt) else []
        if calls and next((each.owner for each in stack if each.owner != "library"), None) != "user":
            for call in calls if oldest else [*self._random.choices(calls, k=_CALLS_TRIED), calls[0]]:
                awaiting = awaiting_stack(call.task.get_coro())
                if any(each.owner == "user" for each in awaiting):  # Else it has ended, or not begun.
                    return awaiting
        return stack


def _profile(seconds: dict[Site, float], code_dir: str) -> Profile:
    return tuple((with_source(site, code_dir), took) for site, took in largest_sites(seconds, _SITES))
