"""Descriptors that a forked child must not keep.

A lock or a socket tells others that its process is alive, and the kernel closes it when that process
dies. But a driver may fork, as `multiprocessing.Pool` does, and a child's copies would stay open. So
such a descriptor is registered here, or "withheld", and each child replaces it with /dev/null as it starts.
A child that runs another program needs none of this, since Python opens everything close-on-exec.
"""

import os
import socket
import threading
from typing import Any, Protocol
from weakref import WeakSet


class _Open(Protocol):
    def fileno(self) -> int:
        """Negative once closed, as a socket's is."""


# Held from opening a descriptor to withholding it, so that no other thread forks in between.
no_forks = threading.RLock()
_withheld: WeakSet[_Open] = WeakSet()


def withhold(opened: _Open) -> None:
    with no_forks:
        _withheld.add(opened)


def withheld_socket(address: tuple[Any, ...]) -> socket.socket:
    """A `socket_factory` for aiohttp. `address` is an entry of `getaddrinfo`."""
    with no_forks:
        withhold(made := socket.socket(*address[:3]))
    return made


class Descriptor:
    """An open file or folder that is withheld, so that its `flock` ends with this process."""

    _number = -1

    def __init__(self, path: str, flags: int, mode: int = 0o666) -> None:
        with no_forks:
            self._number = os.open(path, flags, mode)
            withhold(self)

    def fileno(self) -> int:
        return self._number

    @property
    def closed(self) -> bool:
        return self._number < 0

    def close(self) -> None:
        with no_forks:
            number, self._number = self._number, -1
            if number >= 0:
                os.close(number)

    __del__ = close


def _drop_in_child() -> None:
    """Not `close`: the number could be reused, and its old object would then close or write another file."""
    no_forks.release()
    if numbers := [number for each in list(_withheld) if (number := each.fileno()) >= 0]:
        nothing = os.open(os.devnull, os.O_RDWR)
        for number in numbers:
            os.dup2(nothing, number, inheritable=False)
        os.close(nothing)


os.register_at_fork(before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=_drop_in_child)
