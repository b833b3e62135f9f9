"""A command's stderr: counters, status, and text for the attempt's log."""

import re
import sys

from asyncmr.context import current_task, increment

_COUNTER = re.compile(r"reporter:counter:\s*([^,]*),([^,]*),([-+]?\d{1,19})\s*")
_STATUS = "reporter:status:"
_TAIL_CHARACTERS = 4000
_LONGEST_LINE_BYTES = 64 * 1024


class Reporter:
    """`tail` is the end of what was logged, for the error of a command that fails."""

    def __init__(self) -> None:
        self.tail = ""
        self._status = ""
        self._unfinished = b""

    def take(self, data: bytes) -> None:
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
        if b"reporter:" in lines:
            current_task().progress()
        for line in lines.decode(errors="backslashreplace").split("\n"):
            if counter := _COUNTER.fullmatch(line):
                increment(f"{counter[1]}.{counter[2]}", int(counter[3]))
            elif not line.startswith(_STATUS):
                logged.append(f"{line}\n")
            elif line != self._status:
                self._status = line
                logged.append(f"status: {line.removeprefix(_STATUS).strip()}\n")
        if text := "".join(logged):
            sys.stderr.write(text)
            self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
