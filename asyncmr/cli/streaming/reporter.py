"""A command's stderr: counters, status, and text for the attempt's log."""

import re
import sys

from asyncmr.task.context import current_task, increment

PREFIX = "reporter:"

_COUNTER = re.compile(r"counter:\s*([^,]*),([^,]*),([-+]?\d{1,19})\s*")
_STATUS = "status:"
_TAIL_CHARACTERS = 4000
_LONGEST_LINE_BYTES = 64 * 1024


class Reporter:
    """`tail` is the end of what was logged, for the error of a command that fails."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.tail = ""
        self._status = ""
        self._unfinished = b""

    def take(self, data: bytes) -> None:
        if data:
            current_task().progress()
        lines, ending, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        if ending:
            self._read(lines)
        if len(self._unfinished) > _LONGEST_LINE_BYTES:
            self.finish()

    def finish(self) -> None:
        if self._unfinished:
            self._read(self._unfinished)
            self._unfinished = b""

    def _read(self, lines: bytes) -> None:
        logged = []
        for line in lines.decode(errors="backslashreplace").split("\n"):
            report = line[len(self._prefix) :] if line.startswith(self._prefix) else ""
            if counter := _COUNTER.fullmatch(report):
                increment(f"{counter[1]}.{counter[2]}", int(counter[3]))
            elif not report.startswith(_STATUS):
                logged.append(f"{line}\n")
            elif line != self._status:
                self._status = line
                logged.append(f"status: {report.removeprefix(_STATUS).strip()}\n")
        if text := "".join(logged):
            sys.stderr.write(text)
            self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
