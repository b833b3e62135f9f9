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
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from asyncmr.process.tracebacks import format_user_frames
from asyncmr.served.choosing import disk_of
from asyncmr.storage import local_paths_in_process
from asyncmr.task import lasting
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.crash_note import CrashNote as CrashNote
from asyncmr.task.execute import execute, missing_module
from asyncmr.task.observing.recording import kept, observing
from asyncmr.task.observing.watching import watch
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.execution import Finished, RunAttempt
from asyncmr.wire.messages import StreamDecoder, pack
from asyncmr.wire.slot import DUMP_STACK, Advance, Forget
from asyncmr.worker.loaded_job import LoadedJob, allow_process_pools, variables_for
from asyncmr.worker.profiler import SAMPLE, Profiler

_WATCH_SECONDS, _OBSERVE_SECONDS = 0.2, 0.5
_MB = 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _AttemptRunner:
    def __init__(self, control: socket.socket, crash_note: CrashNote) -> None:
        self._control, self._crash_note = control, crash_note
        self._sending = threading.Lock()
        self._jobs: dict[str, LoadedJob] = {}
        self._attempt: RunningAttempt | None = None
        self._running: RunAttempt | None = None  # Also while its job is being loaded.
        self._profiler = Profiler()

    def serve(self) -> None:
        threading.Thread(target=self._report_progress, name="progress", daemon=True).start()
        # That thread takes these signals, so that they interrupt no system call of a task's.
        signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_STACK, SAMPLE])
        decoder = StreamDecoder[RunAttempt | Forget](RunAttempt | Forget)
        while data := self._control.recv(2**16):
            for message in decoder.feed(data):
                if isinstance(message, Forget):
                    self._jobs.pop(message.job, None)
                    kept.forget(message.job, lasting.instances())
                    continue
                self._running = message
                finished = self._run(message)
                self._crash_note.clear()
                for stream in (sys.stdout, sys.stderr):
                    with suppress(Exception):
                        stream.flush()
                with self._sending:
                    self._attempt = self._running = None
                    self._control.sendall(pack(finished))

    def _run(self, run: RunAttempt) -> Finished:
        name = run.assignment.job
        local_paths_in_process(partial(disk_of, run.served))
        with ExitStack() as stack:
            try:
                if name not in self._jobs:
                    _keep_freed_memory(run.settings.budget_bytes)
                    if run.assignment.spec.is_wide:
                        _use_threads_and_gpus(run)
                    self._jobs[name] = LoadedJob(run.scratch)
                job = self._jobs[name]
                # What any attempt reads, or the job's code as it loads, a later one with a cache may inherit.
                stack.enter_context(observing(run, is_wanted=False))
                stack.enter_context(job.in_place(run))
            except ModuleNotFoundError as error:
                return Finished(Outcome("machine", missing_module(error)))
            except (Exception, SystemExit) as error:
                text = format_user_frames(error).replace(f"{run.code_dir}/", "")
                return Finished(Outcome("machine", f"cannot load the job's code\n{text}"))
            program = job.code.program
            self._attempt = RunningAttempt(run, program.writers, self._crash_note, job.seeding, job.values)
            self._profiler.begin(self._attempt)
            finished = execute(program, self._attempt)
            return replace(finished, outcome=replace(finished.outcome, profile=self._profiler.end()))

    def _report_progress(self) -> None:
        """A call that never releases the GIL silences this, and so counts as stuck."""
        last, observed_at = None, 0.0
        while True:
            run = self._running
            most_seconds = run.settings.task_timeout_seconds / 4 if run else _OBSERVE_SECONDS
            time.sleep(min(_WATCH_SECONDS, most_seconds))
            with self._sending:
                run, attempt = self._running, self._attempt
                if attempt and (marker := (attempt.run.assignment.id, attempt.marker())) != last:
                    last = marker
                    fraction = cursor.fraction() if (cursor := attempt.cursor) else 0.0
                    self._control.sendall(pack(Advance(max(0.0, fraction), attempt.counters())))
                if run and time.monotonic() - observed_at >= min(_OBSERVE_SECONDS, most_seconds):
                    observed_at = time.monotonic()
                    self._control.sendall(pack(self._profiler.observe(run.code_dir)))


def warm_up() -> None:
    """Make Arrow do the imports that it leaves to its first use, so that no slot has to repeat them."""
    pa.array(np.zeros(1))
    watch()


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


def serve(control: socket.socket, crash_note: CrashNote, stack_pipe: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(line_buffering=True)  # So that a crash loses little.
    sys.dont_write_bytecode = True
    faulthandler.enable(all_threads=False)
    faulthandler.register(DUMP_STACK, stack_pipe, all_threads=True)
    pa.set_cpu_count(1)
    allow_process_pools()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # Or every slot would draw the template's numbers.
    _AttemptRunner(control, crash_note).serve()
