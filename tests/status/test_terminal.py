"""The progress bars of `asyncmr run`, on a real pseudo-terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.fleet import WORKLOADS, command, wait_until
from tests.status.samples import GATED, gates

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class Terminal:
    def __init__(self, arguments, folder, env=os.environ):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "TTY_COMPATIBLE")}
        self.process = subprocess.Popen(
            arguments, stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=env | {"TERM": "xterm"}
        )
        os.close(theirs)
        self._received = b""

    def text(self):
        with suppress(OSError):  # What Linux says once the other end is closed.
            while select.select([self._ours], [], [], 0)[0] and (piece := os.read(self._ours, 65536)):
                self._received += piece
        return self._received.decode(errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.text(), what=f"{text!r} on the terminal")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["Done in", "interrupted"])
def test_bars_advance_and_leave_the_terminal_as_it_was(tmp_path, ending):
    inputs, paths = gates(tmp_path, 2)
    (tmp_path / "job.py").write_text(GATED)
    flags = ["--maps", 2, "--slots", 1, "--report", "run.html"]
    terminal = Terminal(command("run", "job.py", inputs, "-o", "out", *flags), tmp_path)
    try:
        terminal.wait_for("0/2 tasks")
        paths[0].touch()
        terminal.wait_for("1/2 tasks")
        wait_until(lambda: re.search(r" ([5-9]\d|100)%", terminal.text()), what="a bar at least half full")
        if ending == "interrupted":
            terminal.process.send_signal(signal.SIGINT)
        else:
            paths[1].touch()
        terminal.wait_for(ending)
        assert terminal.process.wait(60) == (130 if ending == "interrupted" else 0)
        text = terminal.text()
    finally:
        terminal.close()
    assert (
        text.index("Dashboard: ") < text.rindex(HIDE_CURSOR) < text.rindex(SHOW_CURSOR) < text.index(ending)
    )
    assert "Traceback" not in text
    state = "cancelled" if ending == "interrupted" else "succeeded"
    assert f'class="badge {state}"' in (tmp_path / "run.html").read_text()


def test_a_run_with_no_worker_says_how_to_start_one(fleet, tmp_path):
    fleet.start_master()
    job = WORKLOADS / "wordcount.py"
    terminal = Terminal(command("run", job, job, "-o", "out", "--master", fleet.url), tmp_path, fleet.env)
    try:
        terminal.wait_for("waiting for a worker")
        assert terminal.text().count("asyncmr.worker") == 1
    finally:
        terminal.close()
