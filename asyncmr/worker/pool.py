"""A worker's slot processes: which one an attempt gets, and which idle ones are kept.

A process serves only attempts with the same `SlotPurpose`. So two jobs' modules of the same name never clash,
edited code gets a new process, and a library that has counted its threads or opened a GPU stays right.

A job that brings packages has its slots forked from a template of its environment's, since it may need other
versions of the libraries that a template loads.
"""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from asyncmr.errors import UsageError
from asyncmr.wire.http.access import find_token
from asyncmr.wire.http.secrecy import Mask
from asyncmr.wire.messages import pack
from asyncmr.wire.slot import DeleteAtExit, Exited, Fork, Signal
from asyncmr.wire.stages import StageSpec
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess
from asyncmr.worker.resources import Allocator, find_gpus
from asyncmr.worker.slot import MessageListener, Slot, SlotPurpose

if TYPE_CHECKING:
    from asyncmr.worker.environments.folders import Environment

# Once a client has no job left here, its processes are kept this long for its next one.
_IDLE_SECONDS = 30.0
_OWN_PACKAGES = ""


@dataclass(slots=True)
class _TemplateLink:
    """A running template, and the numbers of its live slots. Holding the `environment` keeps that on disk."""

    process: TemplateProcess
    listener: MessageListener
    environment: Environment | None
    slots: set[int] = field(default_factory=set)
    is_closed: bool = False

    def send(self, message: Fork | Signal | DeleteAtExit, descriptors: Sequence[int] = ()) -> None:
        if not self.is_closed:
            self.process.used = True
            with suppress(ConnectionError):  # It has died, and its listener is about to say so.
                socket.send_fds(self.process.channel, [pack(message)], descriptors)

    def close(self) -> None:
        self.is_closed, self.environment = True, None
        self.listener.stop()
        self.process.close()


class SlotPool:
    """`gpus` are the worker's devices. If they are not given, they are looked for."""

    def __init__(self, size: int, template: TemplateProcess, gpus: tuple[str, ...] | None = None) -> None:
        self._size, self.gpus = size, find_gpus() if gpus is None else gpus
        self._allocator = Allocator(size, self.gpus)
        self._slot_numbers = count()
        self._control_groups = machine.control_groups()
        self._alive: dict[int, Slot] = {}
        self._idle: dict[Slot, float] = {}
        self._templates: dict[str, _TemplateLink] = {}
        self._add_template(template, None)

    @asynccontextmanager
    async def slot(
        self, code: str, job: str, stage: StageSpec, environment: Environment | None = None
    ) -> AsyncIterator[tuple[Slot, tuple[int, ...]]]:
        """A process for a task of the stage, and the numbers of the slots held. An exception kills it."""

        def reusable() -> list[Slot]:
            """The best first: those that have the job loaded, and then those that were used last."""
            idle = (each for each in reversed(self._idle) if each.purpose.suits(code, stage))
            return sorted(idle, key=lambda each: job not in each.jobs)

        async with self._allocator.holding(
            stage, lambda: (each.purpose.gpus for each in reusable())
        ) as share:
            purpose = SlotPurpose(code, stage.cpus, share.gpus)
            if slot := next((each for each in reusable() if each.purpose == purpose), None):
                del self._idle[slot]
            else:
                await self._clear_gpus(share.gpus)
                slot = self._fork(purpose, environment)
            try:
                yield slot, share.slots
            except BaseException:
                slot.close()
                raise
            self._keep_idle(slot)

    def forget(self, job: str) -> None:
        for slot in self._alive.values():
            if not slot.closed:
                slot.forget(job)

    def retire_idle(self) -> None:
        now = asyncio.get_running_loop().time()
        in_use = {slot.purpose.code for slot in self._alive.values() if slot.jobs}
        for slot, since in list(self._idle.items()):
            if slot.purpose.code in in_use:
                self._idle[slot] = now
            elif now - since > _IDLE_SECONDS:
                self._retire(slot)
        for place, template in list(self._templates.items()):
            if template.environment and not template.slots:
                self._templates.pop(place).close()

    def delete_at_exit(self, folder: str) -> None:
        if template := self._templates.get(_OWN_PACKAGES):
            template.send(DeleteAtExit(folder))

    def close(self) -> None:
        """When this returns, no process of the pool is left."""
        for slot in list(self._idle):
            self._retire(slot)
        while self._templates:  # The worker's own goes last, since it deletes the slots' folders.
            self._templates.popitem()[1].close()

    def _keep_idle(self, slot: Slot) -> None:
        self._idle[slot] = asyncio.get_running_loop().time()
        if slot.exit:
            self._retire(slot)
        while len(self._idle) > 2 * self._size:
            self._retire(next(iter(self._idle)))

    def _retire(self, slot: Slot) -> None:
        del self._idle[slot]
        slot.close()

    async def _clear_gpus(self, gpus: tuple[str, ...]) -> None:
        """End the processes that have used these GPUs, since an idle one still holds the device's memory."""
        for slot in [each for each in self._alive.values() if not set(gpus).isdisjoint(each.purpose.gpus)]:
            if slot in self._idle:
                self._retire(slot)
            await slot.has_exited.wait()

    def _fork(self, purpose: SlotPurpose, environment: Environment | None) -> Slot:
        # Of the processes that no job uses, keep fewer than the worker has slots.
        left_behind = [slot for slot in self._idle if not slot.jobs and slot.purpose.code != purpose.code]
        for spare in left_behind[self._size - 1 :]:
            self._retire(spare)
        if (template := self._templates.get(_place_of(environment))) is None:
            process = TemplateProcess(environment.python, environment.variables) if environment else None
            template = self._add_template(process or TemplateProcess(), environment)
        slot_number = next(self._slot_numbers)
        template.slots.add(slot_number)
        self._alive[slot_number] = Slot(
            purpose,
            _token_mask(),
            fork=lambda descriptors: template.send(Fork(slot_number, self._control_groups), descriptors),
            send_signal=lambda number: template.send(Signal(slot_number, number)),
        )
        return self._alive[slot_number]

    def _add_template(self, process: TemplateProcess, environment: Environment | None) -> _TemplateLink:
        place = _place_of(environment)
        listener = MessageListener(
            process.channel,
            Exited,
            partial(self._on_slot_exit, place),
            partial(self._on_template_exit, place),
        )
        self._templates[place] = _TemplateLink(process, listener, environment)
        return self._templates[place]

    def _on_slot_exit(self, place: str, exit: Exited) -> None:
        self._templates[place].slots.remove(exit.slot)
        slot = self._alive.pop(exit.slot)
        slot.exited(exit)
        if slot in self._idle:
            self._retire(slot)

    def _on_template_exit(self, place: str) -> None:
        """The slots die with their template. The next fork starts a new one."""
        self._templates[place].close()
        for slot_number in list(self._templates[place].slots):
            self._on_slot_exit(place, Exited(slot_number, -signal.SIGKILL))
        del self._templates[place]


def _place_of(environment: Environment | None) -> str:
    return environment.python if environment else _OWN_PACKAGES


def _token_mask() -> Mask:
    """Masks the token that a task could find: its worker's, or in an embedded run its user's."""
    try:
        return Mask(find_token())
    except UsageError:  # The token's file is unreadable, so a task cannot read it either.
        return Mask(None)
