"""The worker's side of one slot process: it sends it attempts, and collects what it reports and prints."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from asyncmr.process.tracebacks import PACKAGE_FOLDER
from asyncmr.wire.attempts import BadRecord, Outcome
from asyncmr.wire.execution import Finished, RunAttempt
from asyncmr.wire.http.secrecy import Mask
from asyncmr.wire.messages import StreamDecoder, pack
from asyncmr.wire.slot import Advance, Exited, Forget
from asyncmr.wire.stages import StageSpec

_HEAD_BYTES, _TAIL_BYTES = 4 * 1024, 12 * 1024
_STACK_DUMP_SECONDS = 0.2
_ERROR_LINES = 20
_USE_LESS = "lower --memory or --slots, or hold less in the job's functions"


class PipeCapture:
    """The beginning and the end of what comes through a pipe."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        asyncio.get_running_loop().add_reader(self._read_end, self._read)
        self._kept, self._left_out = bytearray(), 0

    def text(self) -> str:
        gap = f"\n[{self._left_out:,} bytes left out]\n".encode() if self._left_out else b""
        return (self._kept[:_HEAD_BYTES] + gap + self._kept[_HEAD_BYTES:]).decode(errors="replace")

    def take(self) -> str:
        self._read()
        text, self._kept, self._left_out = self.text(), bytearray(), 0
        return text

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._read_end)
        os.close(self._read_end)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._read_end, 2**20)
            if not data:
                asyncio.get_running_loop().remove_reader(self._read_end)
            self._kept = self._mask.data(self._kept + data)
            if (excess := len(self._kept) - _HEAD_BYTES - _TAIL_BYTES) > 0:
                del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
                self._left_out += excess


class MessageListener:
    """Calls `on_message` with each message of type `kind` that arrives on a socket, and `on_end` at its end.

    An asyncio stream would take the socket over, and cannot send the file descriptors that a fork needs.
    """

    def __init__(
        self,
        channel: socket.socket,
        kind: Any,
        on_message: Callable[[Any], None],
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._channel, self._decoder = channel, StreamDecoder[Any](kind)
        self._on_message, self._on_end = on_message, on_end
        asyncio.get_running_loop().add_reader(channel.fileno(), self._read)

    def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(self._channel.fileno())

    def _read(self) -> None:
        try:
            data = self._channel.recv(2**18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self.stop()
            self._on_end()
        for message in self._decoder.feed(data):
            self._on_message(message)


@dataclass(frozen=True, slots=True)
class SlotPurpose:
    """What is fixed for a process's life: the folder of the files that it loads, its threads and its GPUs."""

    code: str
    cpus: int
    gpus: tuple[str, ...]

    def suits(self, code: str, stage: StageSpec) -> bool:
        return (self.code, self.cpus, len(self.gpus)) == (code, stage.cpus, stage.gpus)


class Slot:
    """`jobs` are those that the process has loaded. The names of its spill files start with `prefix`."""

    def __init__(
        self,
        purpose: SlotPurpose,
        mask: Mask,
        fork: Callable[[list[int]], None],
        send_signal: Callable[[int], None],
    ) -> None:
        self.purpose, self.prefix = purpose, f"slot-{os.urandom(4).hex()}"
        self.jobs: set[str] = set()
        self.exit: Exited | None = None
        self.has_exited = asyncio.Event()
        self.closed = False
        self.stdout, self.stderr = PipeCapture(mask), PipeCapture(mask)
        self._mask, self._send_signal = mask, send_signal
        self._events: asyncio.Queue[Advance | Finished | Exited] = asyncio.Queue()
        self._outbox = bytearray()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        self._listener = MessageListener(self._control, Advance | Finished, self._events.put_nowait)
        with theirs:
            fork([theirs.fileno(), self.stdout.write_end, self.stderr.write_end])
        os.close(self.stdout.write_end)
        os.close(self.stderr.write_end)

    async def run(self, run: RunAttempt, on_advance: Callable[[Advance], None]) -> Finished:
        """Run one attempt. The slot cannot be used again if this is cancelled, or if `exit` is then set."""
        self.jobs.add(run.assignment.job)
        self._send(run)
        limit, quiet = run.settings.task_timeout_seconds, 0.0
        # Counted in short steps, so that a pause of the worker itself is not held against the task.
        step = min(1.0, limit / 4)
        while quiet < limit:
            try:
                async with asyncio.timeout(step):
                    event = await self._events.get()
            except TimeoutError:
                quiet += step
                continue
            if isinstance(event, Exited):
                return self._crash(_how_it_died(event), event)
            if isinstance(event, Finished):
                return replace(event, outcome=self._with_logs(event.outcome))
            quiet = 0.0
            on_advance(event)
        self._send_signal(signal.SIGUSR2)  # The slot prints its stack, to show where it is stuck.
        await asyncio.sleep(_STACK_DUMP_SECONDS)
        self._send_signal(signal.SIGKILL)
        while not isinstance(event := await self._events.get(), Exited):
            pass
        return self._crash(f"It made no progress for {limit:g} s and was killed: see --task-timeout", event)

    def forget(self, job: str) -> None:
        if job in self.jobs:
            self.jobs.remove(job)
            self._send(Forget(job))

    def exited(self, exit: Exited) -> None:
        self.exit = exit
        self.has_exited.set()
        self._events.put_nowait(exit)

    def close(self) -> None:
        self.closed = True
        if self.exit is None:
            self._send_signal(signal.SIGKILL)
        self._listener.stop()
        asyncio.get_running_loop().remove_writer(self._control.fileno())
        self._control.close()
        self.stdout.close()
        self.stderr.close()

    def _send(self, message: RunAttempt | Forget) -> None:
        self._outbox += pack(message)
        self._flush()

    def _flush(self) -> None:
        """Send what the socket takes now, and the rest when it has room. A stuck slot must not block us."""
        try:
            del self._outbox[: self._control.send(self._outbox)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbox.clear()  # The template says how the slot died.
        if self._outbox:
            asyncio.get_running_loop().add_writer(self._control.fileno(), self._flush)
        else:
            asyncio.get_running_loop().remove_writer(self._control.fileno())

    def _with_logs(self, outcome: Outcome) -> Outcome:
        return replace(
            outcome,
            stdout=self.stdout.take(),
            stderr=self.stderr.take(),
            error=self._mask.text(outcome.error),
            culprit=outcome.culprit and self._masked(outcome.culprit),
            bad_records=tuple(map(self._masked, outcome.bad_records)),
        )

    def _masked(self, bad: BadRecord) -> BadRecord:
        return replace(bad, record=self._mask.text(bad.record), traceback=self._mask.text(bad.traceback))

    def _crash(self, error: str, exit: Exited) -> Finished:
        outcome = self._with_logs(Outcome("crash", culprit=exit.announced))
        lines = [line for line in outcome.stderr.splitlines() if line and PACKAGE_FOLDER not in line]
        lines = [
            line[:500] for line in lines if not line.startswith(("Extension modules:", '  File "<string>"'))
        ]
        return Finished(replace(outcome, error="\n".join([error, *lines[-_ERROR_LINES:]])))


def _how_it_died(exit: Exited) -> str:
    if exit.code >= 0:
        return f"Its slot exited with status {exit.code} in the middle of the task"
    if exit.limit_bytes:
        return (
            f"Its slot was killed at {exit.peak_bytes // 2**20} MB, as the largest of a worker that "
            f"neared its memory limit of {exit.limit_bytes // 2**20} MB: raise the limit, {_USE_LESS}"
        )
    if exit.code == -signal.SIGKILL:
        return (
            f"Its slot was killed by SIGKILL after using {exit.peak_bytes // 2**20} MB, which usually means "
            f"out of memory: {_USE_LESS}"
        )
    names = {number.value: number.name for number in signal.Signals}
    return f"Its slot was killed by {names.get(-exit.code, f'signal {-exit.code}')}"
