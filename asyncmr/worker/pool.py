"""A worker's slots: how many run at once, and which idle processes are kept.

A slot loads the files of only one client, in only one version, so two jobs' modules of the same name never
clash, and edited code gets a new process.
"""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count

from asyncmr.errors import UsageError
from asyncmr.wire.http.access import find_token
from asyncmr.wire.http.secrecy import Mask
from asyncmr.wire.messages import pack
from asyncmr.wire.slot import DeleteAtExit, Exited, Fork, Signal
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess
from asyncmr.worker.slot import MessageListener, Slot

# A process with no job left is kept this long for its client's next step.
_IDLE_SECONDS = 30.0


class SlotPool:
    def __init__(self, size: int, template: TemplateProcess) -> None:
        self._size = size
        self._free_slots = asyncio.Semaphore(size)
        self._free_lanes = set(range(size))
        self._slot_numbers = count()
        self._control_groups = machine.control_groups()
        self._alive: dict[int, Slot] = {}
        self._idle: dict[Slot, float] = {}
        self._template: TemplateProcess | None = None
        self._use_template(template)

    @asynccontextmanager
    async def slot(self, code: str, job: str) -> AsyncIterator[tuple[Slot, int]]:
        """A slot for this code, and its row in the dashboard's timeline. An exception kills the slot."""
        async with self._free_slots:
            fitting = [slot for slot in self._idle if slot.code == code]
            slot = max(fitting, key=lambda each: job in each.jobs) if fitting else self._fork(code)
            self._idle.pop(slot, None)
            self._free_lanes.remove(lane := min(self._free_lanes))
            try:
                yield slot, lane
            except BaseException:
                slot.close()
                raise
            else:
                self._keep_idle(slot)
            finally:
                self._free_lanes.add(lane)

    def forget(self, job: str) -> None:
        for slot in self._alive.values():
            if not slot.closed:
                slot.forget(job)

    def retire_idle(self) -> None:
        now = asyncio.get_running_loop().time()
        for slot, since in list(self._idle.items()):
            if not slot.jobs and now - since > _IDLE_SECONDS:
                self._retire(slot)

    def delete_at_exit(self, folder: str) -> None:
        self._send_to_template(DeleteAtExit(folder))

    def close(self) -> None:
        """When this returns, no process of the pool is left."""
        for slot in list(self._idle):
            self._retire(slot)
        self._drop_template()

    def _keep_idle(self, slot: Slot) -> None:
        self._idle[slot] = asyncio.get_running_loop().time()
        if slot.exit:
            self._retire(slot)
        while len(self._idle) > 2 * self._size:
            self._retire(next(iter(self._idle)))

    def _retire(self, slot: Slot) -> None:
        del self._idle[slot]
        slot.close()

    def _fork(self, code: str) -> Slot:
        # Of the idle slots that no job needs, keep only so many that the new one makes a full set.
        for spare in [slot for slot in self._idle if not slot.jobs][self._size - 1 :]:
            self._retire(spare)
        if self._template is None:
            self._use_template(TemplateProcess())
        slot_number = next(self._slot_numbers)
        self._alive[slot_number] = Slot(
            code,
            _token_mask(),
            fork=lambda descriptors: self._send_to_template(
                Fork(slot_number, self._control_groups), descriptors
            ),
            send_signal=lambda number: self._send_to_template(Signal(slot_number, number)),
        )
        return self._alive[slot_number]

    def _use_template(self, template: TemplateProcess) -> None:
        self._template = template
        self._listener = MessageListener(template.channel, Exited, self._on_slot_exit, self._on_template_exit)

    def _drop_template(self) -> None:
        if self._template:
            self._listener.stop()
            self._template.close()
            self._template = None

    def _send_to_template(
        self, message: Fork | Signal | DeleteAtExit, descriptors: list[int] | None = None
    ) -> None:
        if self._template:
            self._template.used = True
            with suppress(ConnectionError):  # It has died, and `_on_template_exit` is about to be called.
                socket.send_fds(self._template.channel, [pack(message)], descriptors or [])

    def _on_slot_exit(self, exit: Exited) -> None:
        slot = self._alive.pop(exit.slot)
        slot.exited(exit)
        if slot in self._idle:
            self._retire(slot)

    def _on_template_exit(self) -> None:
        """The slots die with their template. The next fork starts a new one."""
        self._drop_template()
        for slot_number in list(self._alive):
            self._on_slot_exit(Exited(slot_number, -signal.SIGKILL))


def _token_mask() -> Mask:
    """Masks the token that a task could find: its worker's, or in an embedded run its user's."""
    try:
        return Mask(find_token())
    except UsageError:  # The token's file is unreadable, so a task cannot read it either.
        return Mask(None)
