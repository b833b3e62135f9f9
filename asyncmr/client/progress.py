"""What a run shows while it goes on: how far it is, and what its tasks print.

A command shows bars on a terminal, plain lines elsewhere, and a summary. A script shows only the bars, and
only for a job that takes a while. A notebook shows one line, which it keeps up to date.
"""

import logging
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from typing import Any

from asyncmr.client.prints import NewLines
from asyncmr.client.terminal import printable, say
from asyncmr.units import counted, duration, number, size
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, ENDED, JobStatus, Obstacle, StageStatus

log = logging.getLogger("asyncmr.client")

_LINE_SECONDS = 5.0
_QUICK_SECONDS = 1.0
_SHOWN_COUNTERS = 20
_SHOWN_STAGES = 4


class ProgressDisplay:
    """A command's `Watcher`. Bars would be in a debugger's way, so a sequential run goes without."""

    def __init__(self, bars: bool) -> None:
        self._wants_bars = bars and sys.stderr is not None and sys.stderr.isatty()
        self._bars: Any = None
        self._rows: dict[tuple[str, str], Any] = {}
        self._last_line: dict[str, tuple[float, Obstacle | None]] = {}
        self._cures_told: set[Obstacle] = set()
        self._prints = defaultdict[str, NewLines](NewLines)
        self._lock = threading.Lock()

    def __call__(self, status: JobStatus) -> None:
        with self._lock, suppress(BrokenPipeError):  # The job matters more than its display.
            if lines := self._prints[status.id].take(status.prints):
                self._show_prints("\n".join(lines))
            if status.state in ENDED:
                self._clear(status.id)
                self._show_end(status)
            else:
                self._show_progress(status)

    def forget(self, job: str) -> None:
        """For a job that will not be heard of again, whether or not it has ended."""
        with self._lock:
            self._clear(job)

    def _show_prints(self, text: str) -> None:
        say(text)

    def _show_progress(self, status: JobStatus) -> None:
        if self._wants_bars:
            self._draw(status)
        else:
            self._line(status)

    def _show_end(self, status: JobStatus) -> None:
        if status.state == "succeeded":
            say(summary(status))

    def close(self) -> None:
        with self._lock:
            if self._bars:
                self._bars.stop()
            self._bars, self._wants_bars, self._rows = None, False, {}

    def _draw(self, status: JobStatus) -> None:
        if self._bars is None:
            self._bars = _start_bars()
        obstacle = status.obstacle
        if obstacle and obstacle.cure and obstacle not in self._cures_told:  # It would not fit beside a bar.
            self._cures_told.add(obstacle)
            say(f"Waiting for {obstacle}")
        shown = _stages_in_view(status)
        self._remove_rows(status.id, keep={stage.name for stage in shown})
        for place, stage in enumerate(shown):
            if (status.id, stage.name) not in self._rows:
                self._rows[status.id, stage.name] = self._bars.add_task(
                    "", total=1, stage=stage.name, note=""
                )
            note = f"waiting for {obstacle.waiting_for}" if obstacle else f"{stage.done}/{stage.tasks} tasks"
            label = "" if place else printable(f"{_title(status):.28}")
            row = self._rows[status.id, stage.name]
            self._bars.update(row, description=label, completed=stage.fraction, note=note)

    def _line(self, status: JobStatus) -> None:
        now = time.monotonic()
        last, obstacle_then = self._last_line.setdefault(status.id, (now - _LINE_SECONDS + 1, None))
        if now - last >= _LINE_SECONDS or (status.obstacle and status.obstacle != obstacle_then):
            self._last_line[status.id] = now, status.obstacle
            say(_progress_line(status))

    def _remove_rows(self, job: str, keep: Container[str] = ()) -> None:
        for key in [key for key in self._rows if key[0] == job and key[1] not in keep]:
            self._bars.remove_task(self._rows.pop(key))

    def _clear(self, job: str) -> None:
        self._prints.pop(job, None)
        self._last_line.pop(job, None)
        self._remove_rows(job)
        if self._bars and not self._rows:
            self._bars.stop()
            self._bars = None


class _ScriptDisplay(ProgressDisplay):
    def _show_progress(self, status: JobStatus) -> None:
        if self._wants_bars:
            if status.seconds >= _QUICK_SECONDS:
                self._draw(status)
        elif (obstacle := status.obstacle) and obstacle.cure and obstacle not in self._cures_told:
            self._cures_told.add(obstacle)
            log.warning("job %s is waiting for %s", status.id, obstacle)

    def _show_end(self, status: JobStatus) -> None:
        self._cures_told.clear()
        if status.reuse:
            say(f"{status.name}: {status.reuse}")


class _NotebookDisplay(ProgressDisplay):
    """The kernel finds the cell from context variables, which a run takes along to the cluster's thread."""

    def __init__(self, ipython: Any) -> None:
        super().__init__(bars=False)
        self._ipython = ipython
        self._handles: dict[str, Any] = {}

    def _show_prints(self, text: str) -> None:
        print(printable(text), flush=True)

    def _show_progress(self, status: JobStatus) -> None:
        line = {"text/plain": printable(_progress_line(status))}
        if handle := self._handles.get(status.id):
            handle.update(line, raw=True)
        else:
            self._handles[status.id] = self._ipython.display.display(line, raw=True, display_id=True)

    def _show_end(self, status: JobStatus) -> None:
        if handle := self._handles.pop(status.id, None):
            text = summary(status) if status.state == "succeeded" else f"{status.name}: {status.state}"
            handle.update({"text/plain": printable(text)}, raw=True)


def display_for_program() -> ProgressDisplay:
    """For a cluster that a script or a notebook has opened itself."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookDisplay(ipython)
    return _ScriptDisplay(bars=True)


def _progress_line(status: JobStatus) -> str:
    parts = [f"{it.name} {it.fraction:.0%} ({it.done}/{it.tasks})" for it in _stages_in_view(status)]
    if status.obstacle:
        parts.append(f"waiting for {status.obstacle}")
    return f"{_title(status)}: {', '.join(parts)}"


def _title(status: JobStatus) -> str:
    """Steps are numbered as on the run's page. That a first step has others after it is not yet known."""
    return f"{status.step}. {status.name}" if status.step > 1 else status.name


def summary(status: JobStatus) -> str:
    counters = status.counters
    records = counted(int(counters.get("map_input_records", 0)), "record")
    tasks = " and ".join(counted(stage.tasks, f"{stage.name} task") for stage in status.stages)
    if any(stage.operators for stage in status.stages):
        total = sum(stage.tasks for stage in status.stages)
        tasks = f"{counted(total, 'task')} in {counted(len(status.stages), 'stage')}"
    lines = [
        f"{status.name}: {records} ({size(status.input_bytes)}) in, "
        f"{counters.get('output_records', 0):,} out; {tasks}, {duration(status.seconds)}"
    ]
    if status.reuse:
        lines.append(f"  {status.reuse}")
    lines += [f"  {account}" for account in status.filters]
    own = [(name, value) for name, value in sorted(counters.items()) if name not in BUILT_IN_COUNTERS]
    lines += [f"  {name} = {number(value)}" for name, value in own[:_SHOWN_COUNTERS]]
    if skipped := counters.get("skipped_records"):
        lines.append(f"  {counted(int(skipped), 'bad record')} skipped: see _skipped.jsonl in the output")
    return "\n".join(lines)


def _stages_in_view(status: JobStatus) -> tuple[StageStatus, ...]:
    """Of a long plan, a few from the first that is unfinished."""
    last_start = max(0, len(status.stages) - _SHOWN_STAGES)
    first = next((place for place, stage in enumerate(status.stages) if stage.done < stage.tasks), last_start)
    return status.stages[min(first, last_start) :][:_SHOWN_STAGES]


def _start_bars() -> Any:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.TextColumn("{task.fields[stage]}", style="bold"),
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
