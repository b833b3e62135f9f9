"""What the user asks for, and what each of ssh, Slurm and Kubernetes does about it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct

from asyncmr.errors import AsyncmrError
from asyncmr.wire.http.access import Access


class LaunchError(AsyncmrError):
    """The cluster could not be started, or has lost all its workers for good."""


class Wanted(Struct, frozen=True, kw_only=True):
    """A cluster as the flags describe it. `slots` and `gpus` are for each worker.

    `name` is unique, and fit for a Slurm job or a Kubernetes object. `options` has each `--on-option`, whose
    value is None if it has no `=`. `variables` are the object stores' settings and credentials, for the
    master and the workers. A cluster that `stays` is one of `asyncmr up`.
    """

    name: str
    on: str
    workers: int | None = None
    slots: int | None = None
    gpus: int | None = None
    image: str | None = None
    options: list[tuple[str, str | None]] = []
    variables: dict[str, str] = {}
    stays: bool = False


class Launcher(ABC):
    """The constructor starts nothing. It checks `wanted`, and raises a `UsageError` for what is wrong.

    `say` shows a line to the user. Neither the token nor `wanted.variables` may appear in a command line, a
    log, or a file that others can read.
    """

    wanted: Wanted
    """The constructor may fill in defaults that must not change afterwards."""
    workers: int
    """How many workers are expected. Tasks are cut for that many, so it drops when one is given up."""

    def __init__(self, wanted: Wanted, token: str, say: Callable[[str], None]) -> None:
        self.wanted, self.access, self.say = wanted, Access(token), say
        self._outlasting: list[asyncio.Task[None]] = []

    @abstractmethod
    async def run(self, on_master: Callable[[str], None]) -> None:
        """Start a master and the workers, and look after them until cancelled.

        `on_master` gets the URL at which this machine reaches the master, which must then stay the same. A
        worker's trouble is said once. If no worker can be had, this raises a `LaunchError` with the cause.
        """

    @abstractmethod
    async def remove(self) -> None:
        """Remove all that `run` has left, and return when it is gone.

        It may be called twice, before `run` got far, or by another process if the keeper has died.
        """

    async def outlasting(self, work: Coroutine[Any, Any, None]) -> None:
        """Await work that goes on when `run` has ended, so that the master can still clean up after jobs."""
        self._outlasting.append(task := asyncio.create_task(work))
        await asyncio.shield(task)

    def check_files(self, paths: list[str], served: bool) -> None:  # noqa: B027
        """Raise a `UsageError` if workers can have no way to these files of this machine."""

    async def sees(self, paths: list[str]) -> bool:
        """Whether the workers have these files of this machine at the same paths."""
        return True

    def expose(self, address: str) -> None:  # noqa: B027
        """Let the workers reach the file server at this address on loopback, until `conceal`."""

    def conceal(self, address: str) -> None:  # noqa: B027
        pass
