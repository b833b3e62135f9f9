"""Runs a cluster's coroutine for a caller that is not async, or that blocks its own event loop."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from asyncmr.client.portal import Portal

T = TypeVar("T")


def run_here(work: Coroutine[Any, Any, T]) -> T:
    """Run a sequential cluster's coroutine, which never waits, on this thread and with no loop."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a sequential run waited for something")


def run_aside(work: Coroutine[Any, Any, T]) -> T:
    with closing(Portal()) as portal, _interruptible():
        return portal.block(work)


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
