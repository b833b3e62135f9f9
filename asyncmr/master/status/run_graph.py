"""A run's stages as a graph: a list of rows, in which a stage comes after those that it reads.

A row is a stage, or else a heading: of a step, or of a loop. A loop's rounds are *folded*, so that one row
stands for the same step or stage in all of them, and has their sums. Steps are folded first, and then the
stages within each. So a loop of stages may be inside a loop of steps.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage, places
from asyncmr.master.status import stages
from asyncmr.master.status.attempts import is_in_slot
from asyncmr.master.status.jobs import job_seconds
from asyncmr.master.status.occupancy import attempts_in_slots
from asyncmr.master.status.records import TotalsOf, records_document
from asyncmr.master.status.rounds import in_rounds
from asyncmr.master.status.statistics import Statistics

_DIGITS = re.compile(r"\d+")
_SEARCHED_INPUTS, _LISTED_ROUNDS = 200, 100
# A folded row has the first of these that any of its rounds has.
_STATES = ("failed", "running", "stopped", "waiting", "done", "reused")


@dataclass(frozen=True, slots=True)
class _GraphRow:
    """`depth` counts the loops that it is in. A loop's `rounds` are of steps, or else of stages."""

    kind: Literal["stage", "step", "loop"]
    depth: int
    members: Sequence[Any]


class RunGraph:
    """`statistics` has the run's steps, in order."""

    def __init__(
        self, scheduler: Scheduler, statistics: Mapping[ScheduledJob, Statistics], now: float
    ) -> None:
        self.statistics, self._now = statistics, now
        self._stages = {job: stages.planned_stages(job) for job in statistics}
        self._job = {stage: job for job in statistics for stage in job.stages}
        self._in_slots: set[Attempt] = set()
        for job in statistics:
            if job.running:
                self._in_slots |= attempts_in_slots(scheduler, job)
        self._seconds = {stage: self._time(stage) for its in self._stages.values() for stage in its}
        self._rows = list(self._of_steps(list(statistics)))
        of_stages = {number: row.members for number, row in enumerate(self._rows) if row.kind == "stage"}
        self._row_of = {stage: number for number, members in of_stages.items() for stage in members}
        times = {number: sum(map(self._seconds.__getitem__, its)) for number, its in of_stages.items()}
        slowest = max(times, key=times.__getitem__, default=None)
        self._slowest = slowest if slowest is not None and len(times) > 1 and times[slowest] else None

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def busy_row(self) -> int:
        """That of the first unfinished stage of the latest step, or else 0."""
        latest = next(reversed(self._stages.values()), [])
        return next((self._row_of[stage] for stage in latest if not stage.stands), 0)

    def rows(self, start: int = 0, end: int | None = None) -> list[dict[str, Any]]:
        return list(map(self._document, range(len(self))[start:end]))

    def slowest_stage(self) -> dict[str, Any] | None:
        return None if self._slowest is None else self._document(self._slowest)

    def _of_steps(self, steps: Sequence[ScheduledJob]) -> Iterator[_GraphRow]:
        for rounds in in_rounds(steps, self._step_likeness):
            if depth := int(len(rounds) > 1):
                yield _GraphRow("loop", depth, rounds)
            for alike in zip(*rounds, strict=True):
                if len(steps) > 1:
                    yield _GraphRow("step", depth, alike)
                yield from self._of_stages(alike, depth)

    def _of_stages(self, alike: Sequence[ScheduledJob], depth: int) -> Iterator[_GraphRow]:
        """A *column* is the stage at one place in each of the steps."""
        columns = list(zip(*(self._stages[job] for job in alike), strict=True))
        for rounds in in_rounds(columns, lambda column: _likeness(column[0])):
            if is_loop := len(rounds) > 1:
                yield _GraphRow(
                    "loop", depth + 1, [[stage for column in its for stage in column] for its in rounds]
                )
            for same in zip(*rounds, strict=True):
                yield _GraphRow("stage", depth + is_loop, [stage for column in same for stage in column])

    def _step_likeness(self, job: ScheduledJob) -> Hashable:
        """A driver may put the number of the round into a step's name."""
        return _DIGITS.sub("0", job.spec.name), *(_likeness(stage) for stage in self._stages[job])

    def _document(self, number: int) -> dict[str, Any]:
        row = self._rows[number]
        if row.kind == "stage":
            more = self._stage_document(number, row.members)
        else:
            more = (
                self._step_document(row.members) if row.kind == "step" else self._loop_document(row.members)
            )
        return {"row": number, "kind": row.kind, "depth": row.depth, "rounds": len(row.members)} | more

    def _loop_document(self, rounds: Sequence[Sequence[Any]]) -> dict[str, Any]:
        first, last = rounds[0][0], rounds[-1][-1]
        if isinstance(first, Stage):
            span, times = (
                f"{first.name} to {last.name}",
                [sum(map(self._seconds.__getitem__, its)) for its in rounds],
            )
        else:
            span = f"steps {first.spec.step} to {last.spec.step}"
            times = [sum(job_seconds(job, self._now) for job in its) for its in rounds]
        return {"span": span, "seconds": sum(times), "round_seconds": times[-_LISTED_ROUNDS:]}

    def _step_document(self, steps: Sequence[ScheduledJob]) -> dict[str, Any]:
        shown = max(steps, key=lambda job: (job.state != "succeeded", job_seconds(job, self._now)))
        return {
            "job": shown.id,
            "step": shown.spec.step,
            "name": shown.spec.name,
            "state": shown.state,
            "is_looking_up": shown.lookup is not None and shown.state == "running",
            "seconds": sum(job_seconds(job, self._now) for job in steps),
        }

    def _stage_document(self, number: int, members: Sequence[Stage]) -> dict[str, Any]:
        """`job` and `phase` name one round: that which has failed or is at work, or else the slowest."""
        states = {stage: self._state(stage) for stage in members}
        shown = min(members, key=lambda stage: (_STATES.index(states[stage]), -self._seconds[stage]))
        job, spec = self._job[shown], shown.spec
        sources = {self._row_of.get(source, -1) for stage in members for source in self._sources(stage)} - {
            -1
        }
        accounts = Counter(stages.reuse_of(self._job[each], each, self._of(each)) for each in members)
        running = {each.task for stage in members for each in self._in_slots & {*stage.running.values()}}
        return records_document([(stage, self._totals_of(stage)) for stage in members]) | {
            "job": job.id,
            "step": job.spec.step,
            "phase": shown.name,
            "operators": spec.operators or spec.functions,
            "counted": spec.counted,
            "state": states[shown],
            "tasks": sum(len(stage.tasks) for stage in members),
            "done": sum(stage.standing for stage in members),
            "running": sum(not task.stands for task in running),
            "reused_tasks": sum(self._of(stage).of(stage).reused_tasks for stage in members),
            "reuse": next(iter(accounts)) if len(accounts) == 1 else "",
            "seconds": sum(map(self._seconds.__getitem__, members)) or None,
            "is_slowest": number == self._slowest,
            "sources": sorted(source for source in sources if source < number),
            "reads_earlier_round": any(source >= number for source in sources),
        }

    def _of(self, stage: Stage) -> Statistics:
        return self.statistics[self._job[stage]]

    def _totals_of(self, stage: Stage) -> TotalsOf:
        statistics = self._of(stage)
        return lambda each: statistics.of(each).records

    def _state(self, stage: Stage) -> str:
        job, statistics = self._job[stage], self._of(stage)
        if stage.stands and not stage.running:
            is_reused = stage.tasks and statistics.of(stage).reused_tasks == len(stage.tasks)
            return "reused" if is_reused else "done"
        if job.state == "running":
            return "running" if stage.standing or self._in_slots & {*stage.running.values()} else "waiting"
        failed = statistics.failed[-1:] if job.closing and job.closing.result == "failed" else ()
        return "failed" if any(each.task.stage is stage for each in failed) else "stopped"

    def _time(self, stage: Stage) -> float:
        """From the start of its first attempt in a slot to the end of its last. Reused tasks take none."""
        totals = self._of(stage).of(stage)
        if stage.running and (
            starts := [each.state_since for each in stage.running.values() if is_in_slot(each)]
        ):
            return max(0.0, self._now - min(totals.busy_from, *starts))
        return max(0.0, totals.busy_until - totals.busy_from)

    def _sources(self, stage: Stage) -> Iterator[Stage]:
        """Those of its own plan, and those of earlier steps whose output it reads."""
        yield from stage.sources
        if len(self._stages) > 1:
            searched = stage.inputs[:: 1 + len(stage.inputs) // _SEARCHED_INPUTS]
            for place in {place for each in searched for place in places(each)} & self._writers.keys():
                earlier = [its for its in self._writers[place] if its[0] < self._job[stage].spec.step]
                yield from (writer for step, writer in earlier if step == earlier[-1][0])

    @cached_property
    def _writers(self) -> dict[str, list[tuple[int, Stage]]]:
        """By an output's path, the stages that wrote it, each with the number of its step."""
        writers: dict[str, list[tuple[int, Stage]]] = {}
        for job, its_stages in self._stages.items():
            names = list(job.spec.outputs)
            for stage in its_stages:
                result = stage.tasks[0].result if stage.tasks and stage.spec.counted else None
                for written in result.written if result else ():
                    path = job.settings.single_file or f"{job.spec.output}/{names[written.output]}"
                    writers.setdefault(path.rstrip("/"), []).append((job.spec.step, stage))
        return writers


def _likeness(stage: Stage) -> Hashable:
    return stage.spec.operators or (stage.name, stage.spec.functions), stage.spec.filters
