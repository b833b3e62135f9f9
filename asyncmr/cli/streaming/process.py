"""Pipes blocks of bytes through a shell command, on the task's own thread."""

import fcntl
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from asyncmr.cli.streaming.reporter import PREFIX, Reporter
from asyncmr.errors import JobFailed, MachineError
from asyncmr.task.context import current_task

_PIPE_BYTES = 2**20
_READ_BYTES = 256 * 1024
_SMALL_TRANSFER_BYTES = 32 * 1024
_PAUSE_SECONDS = 0.001
_EXIT_POLL_MILLISECONDS = 100

# Like `set -e -o pipefail`, except that a program may die of SIGPIPE (141) because a later one stops
# reading, as in `sort | head`. One line, so that the line numbers in bash's messages are the user's.
_PRELUDE = (
    "set -E -o pipefail; "
    '_check_status() { [ "$1" = 0 ] && return; shift; '
    'while [ $# -gt 1 ]; do case $1 in 0|141) shift;; *) exit "$1";; esac; done; '
    '[ "$1" = 0 ] || exit "$1"; }; '
    "trap '_check_status $? \"${PIPESTATUS[@]}\"' ERR; { "
)
# Closes the brace that `_PRELUDE` opens. Without the braces, a command ending in `|` would pipe into the
# check.
_POSTLUDE = '\n\n}; _check_status $? "${PIPESTATUS[@]}"'


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command. For errors, `role` is "mapper" or the like, and `subject` the file that it reads."""

    role: str
    text: str
    environment: Mapping[str, str]
    checks_exit_status: bool
    subject: str = ""
    reporter_prefix: str = PREFIX

    def pipe(self, blocks: Iterable[Any]) -> Iterator[bytes]:
        """What the command prints, in pieces of any size. It need not read all of its input."""
        reporter, source = Reporter(self.reporter_prefix), iter(blocks)
        with self._start() as process:
            try:
                yield from _pump(process, source, reporter)
                status = process.wait()
            finally:
                process.kill()
        reporter.finish()
        if status and self.checks_exit_status:
            raise JobFailed(self._failure(status, reporter.tail))
        # Read the rest of the input, or the task's counters would depend on when the command exited.
        for _ in source:
            pass

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                ["bash", "--norc", "-c", _PRELUDE + self.text + _POSTLUDE, self.role],
                executable=shutil.which("bash"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=self.environment,
            )
        except OSError as error:
            raise MachineError(f"cannot start bash for the {self.role}: {error.strerror}") from error

    def _failure(self, status: int, stderr: str) -> str:
        ending = f"exited with status {status}"
        with suppress(ValueError):
            name = signal.Signals(-status if status < 0 else status - 128).name
            ending = f"was killed by {name}" if status < 0 else f"{ending} ({name})"
        lines = [f"The {self.role} `{self.text}` {ending}" + (f" on {self.subject}" if self.subject else "")]
        lines += [f"  {line}" for line in stderr.splitlines()[-30:]] or ["  (it wrote nothing to stderr)"]
        if status == 127:
            lines.append("Install the program on every worker, or ship your own with --include FILE")
        elif status == 1 and not stderr and "grep" in self.text:
            lines.append("grep exits with 1 when no line matches: write `{ grep ... || [ $? = 1 ]; }`")
        return "\n".join(lines)


def _pump(process: subprocess.Popen[bytes], source: Iterator[Any], reporter: Reporter) -> Iterator[bytes]:
    """Feed stdin and drain stdout and stderr at once, so that no full pipe blocks. Yields stdout."""
    assert process.stdin and process.stdout and process.stderr
    task, feeder = current_task(), _Feeder(process.stdin, source)
    stdin, stdout, stderr = (_prepare(pipe) for pipe in (process.stdin, process.stdout, process.stderr))
    events, waiting = select.poll(), {stdin, stdout, stderr}
    for descriptor in waiting:
        events.register(descriptor, select.POLLOUT if descriptor == stdin else select.POLLIN)
    while waiting:
        # Do not wait for every pipe to close: a background process may hold stdin or stderr open for ever.
        is_over = stdout not in waiting and process.poll() is not None
        moved_bytes = 0
        for descriptor, _ in events.poll(0 if is_over else _EXIT_POLL_MILLISECONDS):
            if descriptor == stdin:
                count = feeder.feed()
            else:
                count = len(data := os.read(descriptor, _READ_BYTES if descriptor == stdout else _PIPE_BYTES))
                if descriptor == stderr:
                    reporter.take(data)
                elif data:
                    task.progress()
                    yield data
            moved_bytes += count
            if not count and (descriptor != stdin or process.stdin.closed):
                events.unregister(descriptor)
                waiting.remove(descriptor)
        if is_over:
            return
        if 0 < moved_bytes < _SMALL_TRANSFER_BYTES:
            # Many programs write 4 KB at a time. Let more gather, since waking for each costs more than
            # their work.
            time.sleep(_PAUSE_SECONDS)


def _prepare(pipe: IO[bytes]) -> int:
    os.set_blocking(pipe.fileno(), False)
    with suppress(AttributeError, OSError):  # Only Linux has this, and only up to a quota for each user.
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return pipe.fileno()


class _Feeder:
    def __init__(self, stdin: IO[bytes], source: Iterator[Any]) -> None:
        self._stdin, self._source = stdin, source
        self._unsent = memoryview(b"")

    def feed(self) -> int:
        """Write as much as the pipe takes, and close it once there is no more or nobody reads."""
        if not self._unsent:
            self._unsent = memoryview(next(filter(len, self._source), b""))
        with suppress(BrokenPipeError):
            if self._unsent:
                count = self._stdin.write(self._unsent) or 0
                self._unsent = self._unsent[count:]
                return count
        self._stdin.close()
        return 0
