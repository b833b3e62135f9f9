"""One job's state, which changes by applying facts. This is bookkeeping alone: nothing is decided here.

task:  idle -> running -> done;  running -> idle when its last attempt fails or is lost
       done -> idle when its shuffle files are gone, or when what it read has changed
job:   running -> committing -> succeeded;  running, committing -> aborting -> failed, cancelled
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import assert_never

from msgspec.structs import replace

from asyncmr.master.scheduler import facts
from asyncmr.master.scheduler.locations import LocationLog
from asyncmr.master.scheduler.stage import Attempt, Stage, Suspicions, Task
from asyncmr.wire.attempts import BadRecord, Outcome, add_digest
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, ENDED, Counters, JobSpec, JobState, add_counters
from asyncmr.wire.stages import LOOKUP, StageSpec, TaskInput
from asyncmr.wire.tables import partitions_of


class ScheduledJob:
    def __init__(self, spec: JobSpec, at: float, cursor_base: int) -> None:
        self.spec, self.id, self.settings = spec, spec.id, spec.settings
        self.submitted_at, self.ended_at = at, 0.0
        self.state: JobState = "running"
        self.closing: facts.Closing | None = None
        self.stages: list[Stage] = []
        self.stage_named: dict[str, Stage] = {}
        self.unfinished = 0  # Tasks with no standing result.
        self.changed: set[int] = set()  # The numbers of the stages that `lineage` has yet to look at.
        self.active: list[Stage] = []  # Those with a task that runs or could start. `lineage` keeps it.
        self.partly_supplied: list[Stage] = []  # Those with a task that could fetch, but not yet run.
        self.running_stages: set[Stage] = set()
        for stage, inputs in zip(spec.stages, spec.inputs, strict=True):
            self._add_stage(stage, inputs)
        self.lookup = self.stage_named.get(LOOKUP)  # Until it has finished, no other stage may start.
        self.input_bytes = sum(each.size_bytes for stage in self.counted_stages for each in stage.inputs)
        self.running: dict[int, Attempt] = {}
        self.history: list[Attempt] = []  # Attempts that have ended, in that order.
        self.found: list[Attempt] = []  # The results that the lookup has found, which took no attempt.
        self.last_attempt = 0
        self.locations = LocationLog(cursor_base)
        self.shuffle_files: dict[str, dict[int, Task]] = defaultdict(dict)  # By worker, then attempt.
        self.partitions: set[tuple[int, str]] = set()  # The folders written so far, by output.
        self.done_counters: Counters = {}
        self._final_counters: Counters | None = None
        self.skipped = 0
        self.log_bytes = 0
        self.workers: dict[str, None] = {}  # All that have had an attempt, in that order.
        self.unreachable: set[str] = set()
        self.overtaken: set[str] = set()  # Workers that have lost to a backup, and not won since.
        self.set_aside_until: dict[str, float] = {}
        self.failed_since_win: dict[str, dict[Task, None]] = defaultdict(dict)  # By worker.

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def error(self) -> str:
        return str(self.closing.error) if self.closing else ""

    @property
    def counted_stages(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.spec.counted]

    def apply(self, fact: facts.Fact) -> None:
        match fact:
            case facts.Started():
                self._start(fact)
            case facts.Ended():
                self._end(fact)
            case facts.Charged():
                self._charge(fact)
            case facts.Accused():
                self._accuse(fact)
            case facts.SetAside():
                self.set_aside_until[fact.worker] = fact.until
            case facts.Dropped():
                self._drop(fact)
            case facts.Outdated():
                self._outdate(self._changing(fact.stage))
            case facts.Released():
                self._release(self._changing(fact.stage))
            case facts.Reopened():
                self._reopen(self._changing(fact.stage))
            case facts.LookedUp():
                self._reuse(fact)
            case facts.NotRestored():
                self._changing(fact.stage).set_restoring(False)
            case facts.Extended():
                self._add_stage(fact.spec, fact.inputs)
            case facts.Closing():
                self.closing, self.active, self.partly_supplied = fact, [], []
                self.state = "committing" if fact.result == "succeeded" else "aborting"
            case facts.Closed():
                self._close(fact)
            case _:
                assert_never(fact)

    def note_fetched(self, attempt: Attempt) -> None:
        """The attempt has all its input. This is not journaled, since every heartbeat says it again."""
        if attempt.is_fetching:
            attempt.is_fetching = False
            self._changing(attempt.task.stage.number).fetching.remove(attempt.id)

    def skipped_records(self) -> list[BadRecord]:
        earlier = [BadRecord(0, *each) for each in self.spec.earlier.skipped]
        return earlier + [bad for _, outcome in self._winners() for bad in outcome.bad_records]

    def final_counters(self) -> Counters:
        """Added up in task order, so that float counters do not depend on who finished first."""
        if self._final_counters is None:
            total: Counters = dict.fromkeys(BUILT_IN_COUNTERS, 0)
            add_counters(total, self.spec.earlier.counters)
            for _, outcome in self._winners():
                add_counters(total, outcome.counters)
            if local := sum(winner.start.local for winner, _ in self._winners()):
                reading_files = sum(len(stage.inputs) for stage in self.counted_stages)
                total |= {"map_tasks": reading_files, "local_map_tasks": local}
            self._final_counters = total
        return self._final_counters

    def _winners(self) -> Iterator[tuple[Attempt, Outcome]]:
        for stage in self.counted_stages:
            for task in stage.tasks:
                if task.winner and task.winner.outcome:
                    yield task.winner, task.winner.outcome

    def _changing(self, stage: int) -> Stage:
        self.changed.add(stage)
        return self.stages[stage]

    def _add_stage(self, spec: StageSpec, inputs: Sequence[TaskInput]) -> None:
        stage = self.stage_named[spec.name] = Stage(
            len(self.stages), spec, inputs, self.stages, self.submitted_at
        )
        self.stages.append(stage)
        self.changed.add(stage.number)
        self.unfinished += spec.tasks

    def _start(self, fact: facts.Started) -> None:
        stage = self._changing(fact.stage)
        task = stage.tasks[fact.number]
        if task.idle:
            stage.take(task)
        task.attempts += 1
        attempt = Attempt(fact.attempt, fact.worker, self.id, task, task.attempts, fact, state_since=fact.at)
        attempt.skips = tuple(task.suspicions.convicted) if task.suspicions else ()
        task.running += (attempt,)
        self.workers[fact.worker], self.last_attempt = None, fact.attempt
        self.running[attempt.id] = stage.running[attempt.id] = attempt
        self.running_stages.add(stage)
        if stage.readers:
            stage.workers.add(fact.worker)
        if stage.is_restoring and task.result:
            attempt.entry = task.result.entry
        if stage.fetches:
            attempt.is_fetching = True
            stage.fetching.add(attempt.id)

    def _end(self, fact: facts.Ended) -> None:
        attempt, outcome = self.running.pop(fact.attempt), fact.outcome
        task, stage = attempt.task, self._changing(attempt.task.stage.number)
        del stage.running[attempt.id]
        if not stage.running:
            self.running_stages.remove(stage)
        stage.fetching.discard(attempt.id)
        attempt.is_fetching = False
        attempt.outcome, attempt.ended_at, attempt.status, attempt.log = outcome, fact.at, None, ""
        task.running = tuple(other for other in task.running if other is not attempt)
        self.history.append(attempt)
        self.log_bytes += len(outcome.stdout) + len(outcome.stderr)
        if outcome.verdict == "done":
            self._win(attempt, outcome)
        elif task.idle:
            stage.requeue(task)

    def _reuse(self, fact: facts.LookedUp) -> None:
        self.lookup = None
        self.changed.update(range(len(self.stages)))
        for number, outcomes in fact.stages:
            stage = self.stages[number]
            stage.set_restoring(bool(stage.readers))
            stage.is_released = bool(stage.readers)
            for task, outcome in zip(stage.tasks, outcomes, strict=True):
                stage.take(task)
                start = facts.Started(fact.at, 0, number, task.number, "", "", "")
                found = Attempt(0, "", self.id, task, 0, start, outcome=outcome, ended_at=fact.at)
                self.found.append(found)
                self._count_result(found, outcome)

    def _win(self, attempt: Attempt, outcome: Outcome) -> None:
        task, stage = attempt.task, attempt.task.stage
        self._count_result(attempt, outcome)
        if not outcome.reused:  # Its time says nothing of how long the others should take.
            stage.recent.append(outcome)
        self.failed_since_win.pop(attempt.worker, None)
        self.overtaken.discard(attempt.worker)
        for rival in task.running:
            if rival.id < attempt.id:
                self.overtaken.add(rival.worker)
        if stage.readers:
            self.shuffle_files[attempt.worker][attempt.id] = task
            self.locations.add(attempt, outcome.digest, completes_stage=stage.complete)

    def _count_result(self, attempt: Attempt, outcome: Outcome) -> None:
        task, stage = attempt.task, attempt.task.stage
        if before := task.result:
            stage.digest = add_digest(stage.digest, task.number, before.digest, -1)
        if stage.spec.counted:
            if before:
                add_counters(self.done_counters, before.counters, -1)
            add_counters(self.done_counters, outcome.counters)
        stage.digest = add_digest(stage.digest, task.number, outcome.digest)
        if not task.stands:
            stage.standing += 1
            self.unfinished -= 1
        task.winner, task.stands, task.done = attempt, True, True
        stage.done += 1
        stage.completed_at = attempt.ended_at
        if outcome.bad_records or task.skipped:
            self._count_skipped(task, len(outcome.bad_records))
        if outcome.written:
            self.partitions |= partitions_of(outcome)

    def _charge(self, fact: facts.Charged) -> None:
        task = self.stages[fact.stage].tasks[fact.number]
        task.setbacks = fact.setbacks
        if task.idle and fact.setbacks.failed_on:
            task.stage.queue_as_retry(task)
        if fact.blamed_worker:
            self.failed_since_win[fact.blamed_worker][task] = None

    def _accuse(self, fact: facts.Accused) -> None:
        task = self.stages[fact.stage].tasks[fact.number]
        suspicions = task.suspicions = task.suspicions or Suspicions()
        suspicions.latest = frozenset(fact.suspects)
        suspicions.suspects |= suspicions.latest
        suspicions.convicted |= {bad.position: bad for bad in fact.convicted}
        task.stage.has_suspicions = True
        # A result that stands may be the one that is committed, with all that it has skipped.
        self._count_skipped(task, max(len(suspicions.convicted), task.skipped))

    def _drop(self, fact: facts.Dropped) -> None:
        task = self._changing(fact.stage).tasks[fact.number]
        if fact.unreachable and task.winner:
            self.unreachable.add(task.winner.worker)
        self._undo(task)

    def _outdate(self, stage: Stage) -> None:
        stage.set_restoring(False)
        if stage.is_released:
            self._reopen(stage)
        self.unfinished += stage.standing
        stage.standing, stage.has_suspicions = 0, False
        for task in stage.tasks:
            task.stands, task.suspicions = False, None  # Its records have other positions now.
            self._count_skipped(task, 0)
            self._undo(task)

    def _release(self, stage: Stage) -> None:
        stage.is_released, stage.workers = True, set()
        for task in stage.tasks:
            self._forget_files(task)

    def _reopen(self, stage: Stage) -> None:
        stage.is_released, stage.was_reopened = False, not stage.is_restoring
        for task in stage.tasks:
            self._undo(task)

    def _undo(self, task: Task) -> None:
        if not task.done:
            return
        if task.stage.readers:
            self._forget_files(task)
            self.locations.remove(task)
        task.done = False
        task.stage.done -= 1
        if task.idle:
            task.stage.requeue(task)

    def _forget_files(self, task: Task) -> None:
        if task.winner:
            self.shuffle_files[task.winner.worker].pop(task.winner.id, None)

    def _count_skipped(self, task: Task, count: int) -> None:
        if task.stage.spec.counted:
            self.skipped += count - task.skipped
            task.skipped = count

    def _close(self, fact: facts.Closed) -> None:
        assert self.closing is not None
        self.state, self.ended_at = self.closing.result, fact.at
        self.spec = without_code(self.spec)
        for stage, inputs in zip(self.stages, self.spec.inputs, strict=False):
            stage.inputs = inputs
        self.shuffle_files.clear()


def without_code(spec: JobSpec) -> JobSpec:
    """The job without its code, its splits and its credential, which are not kept once it has ended."""
    return replace(
        spec,
        code=replace(spec.code, program=b"", files={}, surroundings=b"", sizes=(), packages=None),
        inputs=[[replace(each, splits=b"") for each in inputs] for inputs in spec.inputs],
        served=None,
    )
