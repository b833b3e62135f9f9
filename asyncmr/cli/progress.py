"""What a run shows on standard error: bars on a terminal, plain lines elsewhere, and a summary."""

import sys
import threading
import time
from collections.abc import Container
from typing import Any

from asyncmr.cli import printable
from asyncmr.units import counted, duration, number, size
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, ENDED, JobStatus, Obstacle, StageStatus

_LINE_SECONDS = 5.0
_SHOWN_COUNTERS = 20
_SHOWN_STAGES = 4


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class ProgressDisplay:
    """A `Watcher`. Bars would be in a debugger's way, so a sequential run goes without."""

    def __init__(self, bars: bool) -> None:
        self._wants_bars = bars and sys.stderr.isatty()
        self._bars: Any = None
        self._rows: dict[tuple[str, str], Any] = {}
        self._last_line: dict[str, tuple[float, Obstacle | None]] = {}
        self._cures_told: set[Obstacle] = set()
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
            label = "" if place else printable(f"{status.name:.28}")
            row = self._rows[status.id, stage.name]
            self._bars.update(row, description=label, completed=stage.fraction, note=note)

    def _line(self, status: JobStatus) -> None:
        now = time.monotonic()
        last, obstacle_then = self._last_line.setdefault(status.id, (now - _LINE_SECONDS + 1, None))
        if now - last >= _LINE_SECONDS or (status.obstacle and status.obstacle != obstacle_then):
            self._last_line[status.id] = now, status.obstacle
            parts = [f"{it.name} {it.fraction:.0%} ({it.done}/{it.tasks})" for it in _stages_in_view(status)]
            if status.obstacle:
                parts.append(f"waiting for {status.obstacle}")
            say(f"{status.name}: {', '.join(parts)}")

    def _remove_rows(self, job: str, keep: Container[str] = ()) -> None:
        for key in [key for key in self._rows if key[0] == job and key[1] not in keep]:
            self._bars.remove_task(self._rows.pop(key))

    def _end(self, status: JobStatus) -> None:
        self._remove_rows(status.id)
        if self._bars and not self._rows:
            self._bars.stop()
            self._bars = None
        if status.state == "succeeded":
            say(summary(status))


def summary(status: JobStatus) -> str:
    counters = status.counters
    records = counted(int(counters.get("map_input_records", 0)), "record")
    tasks = " and ".join(counted(stage.tasks, f"{stage.name} task") for stage in status.stages)
    if any(stage.operators for stage in status.stages):
        total = sum(stage.tasks for stage in status.stages)
        tasks = f"{counted(total, 'task')} in {counted(len(status.stages), 'stage')}"
    lines = [f"  {line}" for line in status.printed.splitlines()]
    if lines:
        lines.insert(0, "The tasks printed, among other things:")
    lines.append(
        f"{status.name}: {records} ({size(status.input_bytes)}) in, "
        f"{counters.get('output_records', 0):,} out; {tasks}, {duration(status.seconds)}"
    )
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
