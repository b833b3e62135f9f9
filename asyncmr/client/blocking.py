"""Runs a cluster's coroutine for a caller that is not async, or that blocks its own event loop."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

from asyncmr.client.portal import Portal
from asyncmr.task.context import running_attempt

blocked_thread = ContextVar[int | None]("blocked thread", default=None)
"""Inside a coroutine that `run_aside` runs: the id of the thread that is waiting for it."""
# Sequential tasks share this process's state, so threads take turns to run them.
_turn = threading.RLock()
_has_turn = ContextVar("has turn", default=False)


def run_here[T](work: Coroutine[Any, Any, T]) -> T:
    """Run a sequential cluster's coroutine, which never waits, on this thread and with no loop."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a sequential run waited for something")


def run_in_turn[T](work: Coroutine[Any, Any, T]) -> T:
    """`run_here`, once no other thread is running sequential tasks."""
    with closing(work), _interruptible(), _turn, _set(_has_turn, True):
        return run_here(work)


def run_aside[T](work: Coroutine[Any, Any, T]) -> T:
    """Run the coroutine on a new thread with its own event loop, and wait for it."""
    with closing(Portal()) as portal, _interruptible(), _set(blocked_thread, threading.get_ident()):
        return portal.block(work)


def is_in_task() -> bool:
    """Whether the caller is a task's code, and not another thread of a client that runs tasks itself."""
    if not _turn.acquire(blocking=False):
        return _has_turn.get()
    try:
        return running_attempt() is not None
    finally:
        _turn.release()


@contextmanager
def _set[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def _interruptible() -> Iterator[None]:
    """`asyncio.run` and Jupyter answer Ctrl-C by cancelling a task, which cannot notice while it blocks."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(handler) and asyncio._get_running_loop()):
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
