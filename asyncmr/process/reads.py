"""Tells whoever listens that the process is about to read something. `task.observing` has both ends."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal

type Access = Literal[
    "read",
    "write",
    "make",
    "stat",
    "list",
    "scan",
    "database",
    "table",
    "command",
    "get",
    "set",
    "environment",
    "task",
]
type Listener = Callable[[Access, Any, FrameType], None]
"""It is told of each access before that happens: its kind, what it is to, and the frame that makes it."""

listeners: list[Listener] = []


class _Thread(threading.local):
    is_listening = False


_thread = _Thread()


def tell(access: Access, subject: Any) -> None:
    """The frame is that of the caller's caller. What a listener itself reads is not told."""
    if listeners and not _thread.is_listening:
        _thread.is_listening = True
        try:
            for listener in listeners:
                listener(access, subject, sys._getframe(1).f_back or sys._getframe())
        finally:
            _thread.is_listening = False
