"""Calls a function in a process of its own, so that what the user's code remembers ends with it."""

import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn

import cloudpickle

from asyncmr.errors import AsyncmrError, JobFailed, first_cause
from asyncmr.process.tracebacks import format_user_frames, has_user_frames


def isolated[T](work: Callable[[], T], timeout_seconds: float) -> T:
    """`work()` in a fork that prints nothing. Whatever goes wrong there is raised as an `AsyncmrError`."""
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    # Python warns of any other thread. Those here belong to Arrow and its allocator, which handle a fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        os.close(reading)
        _serve(work, writing, timeout_seconds)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code == -signal.SIGALRM:
        raise JobFailed(f"it did not end in {timeout_seconds:g} seconds: see --task-timeout")
    if code or not answer:
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        raise JobFailed(f"its process {ending}")
    result: T
    result, error = pickle.loads(answer)
    if error:
        raise error
    return result


def _serve(work: Callable[[], object], writing: int, timeout_seconds: float) -> NoReturn:
    try:
        silence = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(silence, descriptor)
        sys.stdout = sys.stderr = os.fdopen(silence, "w", errors="replace")
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, min(timeout_seconds, 10**8))
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()  # As in a slot. `random` reseeds itself after a fork.
        try:
            answer = cloudpickle.dumps((work(), None))
        except Exception as error:
            answer = cloudpickle.dumps((None, _portable(first_cause(error))))
        with open(writing, "wb") as pipe:
            pipe.write(answer)
        os._exit(0)
    finally:
        os._exit(1)


def _portable(error: BaseException) -> AsyncmrError:
    if isinstance(error, AsyncmrError):
        return error
    is_users = has_user_frames(error)
    return JobFailed(format_user_frames(error) if is_users else "".join(traceback.format_exception(error)))
