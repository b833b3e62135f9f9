"""The template process: it imports the libraries once, forks slots from that state, and reports their exits.

It runs no user code and makes no network request, so a slot starts clean. When its worker is gone, it kills
the slots and all that they started, and exits. It also watches the worker's memory. The worker could not do
that reliably: an embedded one shares its interpreter with a driver, which may hold the GIL.
"""

import ctypes
import gc
import mmap
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from asyncmr.wire.messages import StreamDecoder, pack
from asyncmr.wire.slot import DeleteAtExit, Exited, Fork, Signal
from asyncmr.worker import memory, profiler, slot_process

_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
# A killed slot gets this long to give its memory back, before another is killed.
_RELEASE_SECONDS = 0.1
_DESCRIPTORS_PER_FORK = 4

_Request = Fork | Signal | DeleteAtExit


class _Template:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._decoder = StreamDecoder[_Request](_Request)
        # File descriptors that have arrived for a `Fork` whose last bytes may not have been read yet.
        self._descriptors: list[int] = []
        # By process id: the slot's number and its crash note.
        self._slots: dict[int, tuple[int, slot_process.CrashNote]] = {}
        self._folders_to_delete: list[str] = []
        self._control_groups: tuple[str, ...] = ()
        self._next_memory_check, self._tick = 0.0, 0
        # The size of each slot that was killed for its memory, and the limit.
        self._too_large: dict[int, tuple[int, int]] = {}
        # Python writes a byte here for each signal, so that SIGCHLD wakes the `poll`.
        self._signal_reader, self._signal_writer = socket.socketpair()

    def serve(self) -> None:
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A service manager signals every process, but it is for the worker to end its slots.
        signal.signal(signal.SIGTERM, lambda *_: None)
        events = select.poll()
        events.register(self._channel, select.POLLIN)
        events.register(self._signal_reader, select.POLLIN)
        with suppress(ConnectionError):
            while True:
                ready = dict(events.poll(self._do_rounds()))
                if self._signal_reader.fileno() in ready:
                    self._signal_reader.recv(4096)
                    self._reap_slots()
                if self._channel.fileno() in ready and not self._read_requests():
                    return

    def end(self) -> None:
        for pid in self._slots:
            _kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while True:
                # As a subreaper, this process inherits the orphans that left their slot's process group.
                with suppress(OSError):
                    for child in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
                        _kill(int(child), signal.SIGKILL)
                os.wait()
        for folder in self._folders_to_delete:
            shutil.rmtree(folder, ignore_errors=True)

    def _do_rounds(self) -> float | None:
        """Have the slots sample their stacks, and watch their memory. Returns the milliseconds to wait."""
        if not self._slots:
            return None
        if (tick := profiler.ticks()) != self._tick:
            self._tick = tick
            for pid in self._slots:
                _kill(pid, profiler.SAMPLE)
        to_next_tick = max(0.0, (tick + 1) * profiler.TICK_SECONDS - time.monotonic()) * 1000
        to_next_check = self._watch_memory()
        return to_next_tick if to_next_check is None else min(to_next_tick, to_next_check)

    def _watch_memory(self) -> float | None:
        """Kill the largest slot if memory is short. Returns the milliseconds until the next check."""
        if not self._control_groups:
            return None
        if (now := time.monotonic()) >= self._next_memory_check:
            if (room := memory.least_room(self._control_groups)) is None:
                return None
            self._next_memory_check = now + room.safe_seconds(len(self._slots))
            if victim := memory.victim(room, self._slots):
                for pid in victim.pids:
                    _kill(pid, signal.SIGKILL)
                self._too_large.setdefault(victim.pids[0], (victim.size_bytes, room.limit_bytes))
                self._next_memory_check = now + _RELEASE_SECONDS
        return (self._next_memory_check - now) * 1000

    def _read_requests(self) -> bool:
        """Returns False once the worker has closed its end."""
        # The kernel ends a read at a message with descriptors, so those of two forks never come at once.
        data, descriptors, _, _ = socket.recv_fds(self._channel, 2**16, _DESCRIPTORS_PER_FORK)
        self._descriptors += descriptors
        for request in self._decoder.feed(data):
            self._handle(request)
        return bool(data)

    def _handle(self, request: _Request) -> None:
        if isinstance(request, Fork):
            self._control_groups, self._next_memory_check = request.control_groups, 0.0
            descriptors = [self._descriptors.pop(0) for _ in range(_DESCRIPTORS_PER_FORK)]
            self._fork(request.slot, descriptors)
        elif isinstance(request, DeleteAtExit):
            self._folders_to_delete.append(request.folder)
        else:
            for pid, (slot, _) in self._slots.items():
                if slot == request.slot:
                    _kill(pid, request.number)

    def _fork(self, slot: int, descriptors: list[int]) -> None:
        crash_note = slot_process.CrashNote(mmap.mmap(-1, slot_process.CrashNote.SIZE_BYTES))
        pid = os.fork()
        if pid == 0:
            self._become_slot(descriptors, crash_note)
        self._slots[pid] = slot, crash_note
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_slot(self, descriptors: list[int], crash_note: slot_process.CrashNote) -> NoReturn:
        try:
            os.setsid()
            _prctl(_SET_PDEATHSIG, signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for inherited in (self._channel, self._signal_reader, self._signal_writer):
                inherited.close()
            for of_next_slot in self._descriptors:
                os.close(of_next_slot)
            control, stdout, stderr, stack_pipe = descriptors
            for private in (control, stack_pipe):
                os.set_inheritable(private, False)
            for source, target in ((stdout, 1), (stderr, 2)):
                os.dup2(source, target)
                os.close(source)
            with suppress(OSError):  # Short of memory, the kernel should pick a slot and not the worker.
                Path("/proc/self/oom_score_adj").write_text("800")
            slot_process.serve(socket.socket(fileno=control), crash_note, stack_pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap_slots(self) -> None:
        with suppress(ChildProcessError):
            while (waited := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = waited
                if pid in self._slots:
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    slot, crash_note = self._slots.pop(pid)
                    size_bytes, limit_bytes = self._too_large.pop(pid, (usage.ru_maxrss * _RSS_UNIT_BYTES, 0))
                    code = os.waitstatus_to_exitcode(status)
                    self._channel.sendall(
                        pack(Exited(slot, code, size_bytes, crash_note.read(), limit_bytes))
                    )


def _kill(pid: int, number: int) -> None:
    for send in (os.killpg, os.kill) if number == signal.SIGKILL else (os.kill,):
        with suppress(OSError):
            send(pid, number)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def main(descriptor: int) -> NoReturn:
    _prctl(_SET_CHILD_SUBREAPER, 1)
    del sys.argv[1:]
    slot_process.warm_up()
    gc.freeze()  # Or a slot's first collection would copy every page.
    gc.enable()
    template = _Template(socket.socket(fileno=descriptor))
    try:
        template.serve()
    finally:
        template.end()
    os._exit(0)
