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
from asyncmr.wire.attempts import BadRecord, Outcome, Sent
from asyncmr.wire.execution import Finished, RunAttempt
from asyncmr.wire.http.secrecy import Mask
from asyncmr.wire.messages import StreamDecoder, pack
from asyncmr.wire.profiles import Profile
from asyncmr.wire.slot import DUMP_STACK, Advance, Exited, Forget, Observed
from asyncmr.wire.stages import StageSpec
from asyncmr.worker.stacks import dumped_stack, stack_text

_HEAD_BYTES, _TAIL_BYTES = 4 * 1024, 12 * 1024
_STACK_DUMP_SECONDS = 0.2
_SILENT_STEPS = 3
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
    """`jobs` are those that the process has loaded. The names of its spill files start with `prefix`.

    Its attempt has made no progress for `quiet_seconds`, and `observed` is what was last seen of it.
    """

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
        self.quiet_seconds, self.observed = 0.0, Observed()
        self._dumps, self._silent_seconds = PipeCapture(mask), 0.0
        self._pipes = self.stdout, self.stderr, self._dumps
        self._mask, self._send_signal = mask, send_signal
        self._events: asyncio.Queue[Advance | Finished | Exited] = asyncio.Queue()
        self._outbox = bytearray()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        self._listener = MessageListener(self._control, Advance | Observed | Finished, self._hear)
        with theirs:
            fork([theirs.fileno(), *(pipe.write_end for pipe in self._pipes)])
        for pipe in self._pipes:
            os.close(pipe.write_end)

    async def run(self, run: RunAttempt, on_advance: Callable[[Advance], None]) -> Finished:
        """Run one attempt. The slot cannot be used again if this is cancelled, or if `exit` is then set."""
        self.jobs.add(run.assignment.job)
        self._send(run)
        self.quiet_seconds, self.observed = 0.0, Observed()
        self._dumps.take()
        limit = run.settings.task_timeout_seconds
        # Counted in short steps, so that a pause of the worker itself is not held against the task.
        step = min(1.0, limit / 4)
        while self.quiet_seconds < limit:
            try:
                async with asyncio.timeout(step):
                    event = await self._events.get()
            except TimeoutError:
                self.quiet_seconds += step
                self._silent_seconds += step
                self._take_dump(run.code_dir)
                if self._silent_seconds >= _SILENT_STEPS * step:
                    self._send_signal(DUMP_STACK)  # It cannot say where it stands, as a call holds the GIL.
                continue
            if isinstance(event, Exited):
                return self._crash(_how_it_died(event), event)
            if isinstance(event, Finished):
                return replace(event, outcome=self._with_logs(event.outcome))
            self.quiet_seconds = 0.0
            on_advance(event)
        await asyncio.sleep(_STACK_DUMP_SECONDS)
        self._send_signal(signal.SIGKILL)
        while not isinstance(event := await self._events.get(), Exited):
            pass
        self._take_dump(run.code_dir)
        error = f"It made no progress for {limit:g} s and was killed: see --task-timeout"
        return self._crash(f"{error}\n{self.observed.stack}".rstrip(), event)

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
        for pipe in self._pipes:
            pipe.close()

    def _hear(self, message: Advance | Observed | Finished) -> None:
        self._silent_seconds = 0.0
        if isinstance(message, Observed):
            profile = self._masked_profile(message.profile)
            self.observed = replace(message, profile=profile, stack=self._mask.text(message.stack))
        else:
            self._events.put_nowait(message)

    def _take_dump(self, code_dir: str) -> None:
        if (stack := dumped_stack(self._dumps.take())) and self._silent_seconds:
            self.observed = replace(self.observed, stack=stack_text(stack, code_dir, has_sources=False))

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
            profile=self._masked_profile(outcome.profile),
            hot_keys=tuple((self._mask.text(key), rows) for key, rows in outcome.hot_keys),
            sent=tuple(map(self._masked_keys, outcome.sent)),
        )

    def _masked_profile(self, profile: Profile) -> Profile:
        return tuple((replace(site, source=self._mask.text(site.source)), took) for site, took in profile)

    def _masked_keys(self, sent: Sent) -> Sent:
        masked = tuple((number, self._mask.text(key), rows) for number, key, rows in sent.common_keys)
        return replace(sent, common_keys=masked)

    def _masked(self, bad: BadRecord) -> BadRecord:
        return replace(bad, record=self._mask.text(bad.record), traceback=self._mask.text(bad.traceback))

    def _crash(self, error: str, exit: Exited) -> Finished:
        outcome = self._with_logs(Outcome("crash", culprit=exit.announced, profile=self.observed.profile))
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
