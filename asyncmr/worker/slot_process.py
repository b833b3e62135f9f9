"""Inside a slot process: runs one attempt at a time, and tells the worker of its progress."""

import ctypes
import faulthandler
import io
import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress

import numpy as np
import pyarrow as pa

from asyncmr.process.tracebacks import format_user_frames
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.crash_note import CrashNote as CrashNote
from asyncmr.task.execute import execute, missing_module
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.execution import Finished, RunAttempt
from asyncmr.wire.messages import StreamDecoder, pack
from asyncmr.wire.slot import Advance, Forget
from asyncmr.worker.loaded_job import LoadedJob, allow_process_pools, variables_for

_WATCH_SECONDS = 0.2
_MB = 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _AttemptRunner:
    def __init__(self, control: socket.socket, crash_note: CrashNote) -> None:
        self._control, self._crash_note = control, crash_note
        self._sending = threading.Lock()
        self._jobs: dict[str, LoadedJob] = {}
        self._attempt: RunningAttempt | None = None

    def serve(self) -> None:
        threading.Thread(target=self._report_progress, daemon=True).start()
        decoder = StreamDecoder[RunAttempt | Forget](RunAttempt | Forget)
        while data := self._control.recv(2**16):
            for message in decoder.feed(data):
                if isinstance(message, Forget):
                    self._jobs.pop(message.job, None)
                    continue
                finished = self._run(message)
                self._crash_note.clear()
                for stream in (sys.stdout, sys.stderr):
                    with suppress(Exception):
                        stream.flush()
                with self._sending:
                    self._attempt = None
                    self._control.sendall(pack(finished))

    def _run(self, run: RunAttempt) -> Finished:
        name = run.assignment.job
        with ExitStack() as stack:
            try:
                if name not in self._jobs:
                    _keep_freed_memory(run.settings.budget_bytes)
                    if run.assignment.spec.is_wide:
                        _use_threads_and_gpus(run)
                    self._jobs[name] = LoadedJob(run.scratch)
                job = self._jobs[name]
                stack.enter_context(job.in_place(run))
            except ModuleNotFoundError as error:
                return Finished(Outcome("machine", missing_module(error)))
            except (Exception, SystemExit) as error:
                text = format_user_frames(error).replace(f"{run.code_dir}/", "")
                return Finished(Outcome("machine", f"cannot load the job's code\n{text}"))
            program = job.code.program
            self._attempt = RunningAttempt(run, program.writers, self._crash_note, job.seeding, job.values)
            return execute(program, self._attempt)

    def _report_progress(self) -> None:
        """Report progress. A call that never releases the GIL silences this, and so counts as stuck."""
        last = None
        while True:
            attempt = self._attempt
            time.sleep(min(_WATCH_SECONDS, attempt.run.settings.task_timeout_seconds / 4 if attempt else 1))
            with self._sending:
                if (attempt := self._attempt) and (
                    marker := (attempt.run.assignment.id, attempt.marker())
                ) != last:
                    last = marker
                    fraction = cursor.fraction() if (cursor := attempt.cursor) else 0.0
                    self._control.sendall(pack(Advance(max(0.0, fraction), attempt.counters())))


def warm_up() -> None:
    """Make Arrow do the imports that it leaves to its first use, so that no slot has to repeat them."""
    pa.array(np.zeros(1))


def _use_threads_and_gpus(run: RunAttempt) -> None:
    """Libraries read the variables as they load. Those that the template has loaded must be told."""
    import threadpoolctl

    os.environ.update(variables_for(run))
    threadpoolctl.threadpool_limits(run.assignment.spec.cpus)
    pa.set_cpu_count(run.assignment.spec.cpus)


def _keep_freed_memory(budget_bytes: int) -> None:
    """By default glibc returns each batch's arrays to the kernel, and the next batch faults them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, max(4 * _MB, min(32 * _MB, budget_bytes // 8)))
        mallopt(_M_TRIM_THRESHOLD, max(8 * _MB, min(64 * _MB, budget_bytes // 4)))


def serve(control: socket.socket, crash_note: CrashNote) -> None:
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(line_buffering=True)  # So that a crash loses little.
    sys.dont_write_bytecode = True
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR2, all_threads=False)
    pa.set_cpu_count(1)
    allow_process_pools()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # Or every slot would draw the template's numbers.
    _AttemptRunner(control, crash_note).serve()
