"""What a run shows on standard error: bars on a terminal, plain lines elsewhere, and a summary."""

import sys
import threading
import time
from typing import Any

from asyncmr.cli import printable
from asyncmr.units import counted, duration, number, size
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, ENDED, JobStatus, PhaseStatus

_LINE_SECONDS = 5.0
_SHOWN_COUNTERS = 20


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class ProgressDisplay:
    """A `Watcher`. Bars would be in a debugger's way, so a sequential run goes without."""

    def __init__(self, bars: bool) -> None:
        self._wants_bars = bars and sys.stderr.isatty()
        self._bars: Any = None
        self._rows: dict[tuple[str, str], Any] = {}
        self._last_line: dict[str, tuple[float, str]] = {}
        self._cures_told: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, status: JobStatus) -> None:
        with self._lock:
            if status.state in ENDED:
                self._end(status)
            elif self._wants_bars:
                self._draw(status)
            else:
                self._line(status)

    def close(self) -> None:
        with self._lock:
            if self._bars:
                self._bars.stop()
            self._bars, self._wants_bars, self._rows = None, False, {}

    def _draw(self, status: JobStatus) -> None:
        if self._bars is None:
            self._bars = _start_bars()
        waiting_for, _, cure = status.waiting_for.partition(": ")
        if cure and cure not in self._cures_told:  # It would not fit beside a bar.
            self._cures_told.add(cure)
            say(f"Waiting for {status.waiting_for}")
        for name, phase in _phases(status):
            if (status.id, name) not in self._rows:
                label = printable(f"{status.name:.28}") if name == "map" else ""
                self._rows[status.id, name] = self._bars.add_task(label, total=1, phase=name, note="")
            note = f"waiting for {waiting_for}" if waiting_for else f"{phase.done}/{phase.tasks} tasks"
            self._bars.update(self._rows[status.id, name], completed=phase.fraction, note=note)

    def _line(self, status: JobStatus) -> None:
        now = time.monotonic()
        last, waited = self._last_line.setdefault(status.id, (now - _LINE_SECONDS + 1, ""))
        if now - last >= _LINE_SECONDS or (status.waiting_for and status.waiting_for != waited):
            self._last_line[status.id] = now, status.waiting_for
            parts = [
                f"{name} {each.fraction:.0%} ({each.done}/{each.tasks})" for name, each in _phases(status)
            ]
            parts += [f"waiting for {status.waiting_for}"] * bool(status.waiting_for)
            say(f"{status.name}: {', '.join(parts)}")

    def _end(self, status: JobStatus) -> None:
        for name in ("map", "reduce"):
            if (status.id, name) in self._rows:
                self._bars.remove_task(self._rows.pop((status.id, name)))
        if self._bars and not self._rows:
            self._bars.stop()
            self._bars = None
        if status.state == "succeeded":
            say(summary(status))


def summary(status: JobStatus) -> str:
    counters = status.counters
    records = counted(int(counters.get("map_input_records", 0)), "record")
    tasks = " and ".join(counted(phase.tasks, f"{name} task") for name, phase in _phases(status))
    lines = [f"  {line}" for line in status.printed.splitlines()]
    lines[:0] = ["The tasks printed, among other things:"] * bool(lines)
    lines.append(
        f"{status.name}: {records} ({size(status.input_bytes)}) in, "
        f"{counters.get('output_records', 0):,} out; {tasks}, {duration(status.seconds)}"
    )
    own = [(name, value) for name, value in sorted(counters.items()) if name not in BUILT_IN_COUNTERS]
    lines += [f"  {name} = {number(value)}" for name, value in own[:_SHOWN_COUNTERS]]
    if skipped := counters.get("skipped_records"):
        lines.append(f"  {counted(int(skipped), 'bad record')} skipped: see _skipped.jsonl in the output")
    return "\n".join(lines)


def _phases(status: JobStatus) -> list[tuple[str, PhaseStatus]]:
    return [("map", status.maps), *[("reduce", status.reduces)] * bool(status.reduces.tasks)]


def _start_bars() -> Any:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.TextColumn("{task.fields[phase]}", style="bold"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    )
    bars.start()
    return bars
