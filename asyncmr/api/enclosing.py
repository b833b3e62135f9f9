"""Keeps track of the `with` blocks of clusters, so that an action can find the one that it is in."""

import os
import threading
from contextvars import ContextVar


class OpenBlocks[T]:
    """Each asyncio task and thread has its own innermost block.

    A new thread inherits nothing from the one that started it. So code that is in no block of its own takes
    the latest one of the main thread; or failing that, unless it is on the main thread, the latest of any.
    """

    def __init__(self) -> None:
        self._entered = ContextVar[tuple[object, ...]]("asyncmr blocks", default=())
        self._open: dict[object, tuple[T, bool]] = {}
        os.register_at_fork(after_in_child=self._open.clear)

    def enter(self, owner: T) -> object:
        """Returns a ticket for `leave`."""
        ticket = object()
        self._open[ticket] = owner, _is_main_thread()
        self._entered.set((*filter(self._open.__contains__, self._entered.get()), ticket))
        return ticket

    def leave(self, ticket: object) -> None:
        self._open.pop(ticket, None)

    def innermost(self) -> T | None:
        blocks = self._open.copy()
        own = [blocks[ticket][0] for ticket in self._entered.get() if ticket in blocks]
        of_main = [owner for owner, is_main in blocks.values() if is_main]
        of_any = [] if _is_main_thread() else [owner for owner, _ in blocks.values()]
        return next(reversed(own or of_main or of_any), None)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
