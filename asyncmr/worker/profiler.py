"""Samples the stack of a slot's main thread from another thread, so no signal or timer of the user's is used.

A thread has to take the GIL to look, which would bias its samples in two ways:

- Python makes it wait for up to the switch interval, so it would mostly get the GIL where the task lets go of
  it, such as in a `print`. So that interval is kept very short, unless the task has threads of its own.
- A call that holds the GIL delays the sample until it returns. So a sample also weighs what it was late by.

The pauses between samples are drawn from an exponential distribution. They fall in step with no loop, and a
task that is shorter than a pause has a fair chance.
"""

import sys
import threading
import time
from collections import defaultdict
from random import Random

from asyncmr.task.attempt import RunningAttempt
from asyncmr.wire.profiles import Profile, Site, largest_sites
from asyncmr.wire.slot import Observed
from asyncmr.worker.stacks import StackFrame, awaiting_stack, site_of, stack_text, thread_stack

MEAN_PAUSE_SECONDS = 0.08

_SITES = 16
_SHORT_SWITCH_SECONDS = 1e-4
_CALLS_TRIED = 64


class Profiler:
    """Make it in the thread that runs the attempts. `run` is for a thread of its own."""

    def __init__(self) -> None:
        self._main_thread, self._random = threading.get_ident(), Random()
        self._attempt: RunningAttempt | None = None
        self._seconds: dict[Site, float] = defaultdict(float)
        self._began_at = 0.0
        self._is_busy = threading.Event()
        self._usual_switch_seconds = self._switch_seconds = sys.getswitchinterval()

    def begin(self, attempt: RunningAttempt) -> None:
        self._attempt, self._seconds, self._began_at = attempt, defaultdict(float), time.monotonic()
        self._is_busy.set()

    def end(self) -> Profile:
        self._is_busy.clear()
        self._attempt = None
        return largest_sites(dict(self._seconds), _SITES)

    def observe(self, code_dir: str) -> Observed:
        """Of async calls that are being waited for, the stack is that of the oldest."""
        stack = stack_text(self._stack(oldest=True), code_dir)
        if attempt := self._attempt:
            return Observed(largest_sites(dict(self._seconds), _SITES), stack, attempt.progress.path or "")
        return Observed(stack=stack)

    def run(self) -> None:
        while self._is_busy.wait():
            self._choose_switch_interval()
            pause = self._random.expovariate(1 / MEAN_PAUSE_SECONDS)
            due = time.monotonic() + pause
            time.sleep(pause)
            self._sample(late_seconds=time.monotonic() - max(due, self._began_at))

    def _sample(self, late_seconds: float) -> None:
        if attempt := self._attempt:
            seconds, activity = self._seconds, attempt.activity
            site = site_of(self._stack(), activity, attempt.run.code_dir)
            seconds[site] += MEAN_PAUSE_SECONDS + max(0.0, late_seconds)

    def _stack(self, oldest: bool = False) -> list[StackFrame]:
        calls = list(attempt.awaited_calls) if (attempt := self._attempt) else []
        stack = thread_stack(sys._current_frames().get(self._main_thread))
        if calls and stack and stack[0].owner == "asyncmr":  # The event loop is idle.
            for call in calls if oldest else [*self._random.choices(calls, k=_CALLS_TRIED), calls[0]]:
                awaiting = awaiting_stack(call.task.get_coro())
                if any(frame.owner == "user" for frame in awaiting):  # Else it has ended, or not begun.
                    return awaiting
        return stack

    def _choose_switch_interval(self) -> None:
        """An interval that the user's code has chosen stays."""
        if sys.getswitchinterval() == self._switch_seconds:
            is_alone = threading.active_count() <= 3  # With this thread, and the one that reports progress.
            sys.setswitchinterval(_SHORT_SWITCH_SECONDS if is_alone else self._usual_switch_seconds)
            self._switch_seconds = sys.getswitchinterval()
