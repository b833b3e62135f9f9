"""A worker's slots and GPUs: finding the GPUs, and handing both out to attempts."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import takewhile

from asyncmr.errors import UsageError
from asyncmr.units import counted
from asyncmr.wire.stages import StageSpec

log = logging.getLogger("asyncmr.worker")

MAX_GPUS = 4096

_DEVICE = re.compile(r"\d+|(GPU|MIG)-\S+")
_QUERY_SECONDS = 20


def find_gpus(declared: int | None = None) -> tuple[str, ...]:
    """The devices that tasks may use, as `CUDA_VISIBLE_DEVICES` names them; only `declared` many if given."""
    if declared is not None and not 0 <= declared <= MAX_GPUS:
        raise UsageError(f"--gpus is a number from 0 to {MAX_GPUS}, not {declared}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return _installed_gpus() if declared is None else tuple(map(str, range(declared)))
    # CUDA stops at the first entry that is no device, which is how "-1" hides them all.
    devices = tuple(dict.fromkeys(takewhile(_DEVICE.fullmatch, map(str.strip, visible.split(",")))))
    if declared is not None and declared > len(devices):
        raise UsageError(
            f"--gpus is {declared}, but CUDA_VISIBLE_DEVICES={visible!r} allows {len(devices)}: change either"
        )
    return devices[:declared]


def _installed_gpus() -> tuple[str, ...]:
    if not shutil.which("nvidia-smi"):
        return ()
    command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("going on with no GPUs, since nvidia-smi failed: %s", error)
        return ()
    return tuple(filter(str.isdigit, map(str.strip, listed.stdout.splitlines())))


def check_fits(stages: Iterable[StageSpec], slots: int, gpus: int) -> None:
    """For a cluster of one worker, which no other will join: refuse a plan that would wait for ever."""
    for stage in stages:
        asks = f"{stage.name} ({stage.operators}) asks for"
        if stage.gpus > gpus:
            raise UsageError(
                f"{asks} gpus={stage.gpus}, but this run has {counted(gpus, 'GPU')}: "
                "lower gpus=, or declare the machine's GPUs with --gpus or mr.Cluster.local(gpus=)"
            )
        if stage.cpus > slots:
            raise UsageError(
                f"{asks} cpus={stage.cpus}, but this run has {counted(slots, 'slot')}: "
                "lower cpus=, or give it more with --slots or mr.Cluster.local(slots=)"
            )


@dataclass(frozen=True, slots=True)
class Share:
    """What one attempt holds: slots by their numbers, and GPUs by their names."""

    slots: tuple[int, ...]
    gpus: tuple[str, ...]


class Allocator:
    """Hands out slots and GPUs, strictly in the order of asking, so that a wide attempt is not starved.

    The master seldom sends more than fits. Reducers that have fetched ahead are what usually waits here.
    """

    def __init__(self, slots: int, gpus: Iterable[str]) -> None:
        self._free_slots, self._free_gpus = set(range(slots)), list(gpus)
        self._line: deque[asyncio.Event] = deque()

    @asynccontextmanager
    async def holding(
        self, stage: StageSpec, preferred: Callable[[], Iterable[tuple[str, ...]]]
    ) -> AsyncIterator[Share]:
        """Of the sets of GPUs that `preferred` gives when the wait is over, the first free one is taken."""
        await self._wait_for_room(stage)
        free_sets = (gpus for gpus in preferred() if set(gpus).issubset(self._free_gpus))
        gpus = next(free_sets, tuple(self._free_gpus[: stage.gpus]))
        share = Share(tuple(sorted(self._free_slots)[: stage.cpus]), gpus)
        self._free_slots.difference_update(share.slots)
        self._free_gpus = [gpu for gpu in self._free_gpus if gpu not in gpus]
        try:
            yield share
        finally:
            self._free_slots.update(share.slots)
            self._free_gpus += gpus  # Last, so that another job takes a GPU with nothing loaded first.
            self._wake_first()

    async def _wait_for_room(self, stage: StageSpec) -> None:
        self._line.append(turn := asyncio.Event())
        try:
            while self._line[0] is not turn or not stage.fits(len(self._free_slots), len(self._free_gpus)):
                await turn.wait()
                turn.clear()
        finally:
            self._line.remove(turn)
            self._wake_first()

    def _wake_first(self) -> None:
        if self._line:
            self._line[0].set()
