"""One job's state, which changes only by applying facts.

task:  idle -> running -> done;  running -> idle when its last attempt fails or is lost
       done -> idle when a map's output is lost, or when a reducer read output that has changed
job:   running -> committing -> succeeded;  running, committing -> aborting -> failed, cancelled
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import assert_never

from msgspec.structs import replace

from asyncmr.master.scheduler.facts import Closed, Closing, Dropped, Ended, Fact, Started
from asyncmr.master.scheduler.locations import LocationLog
from asyncmr.master.scheduler.tasks import Attempt, Task, TaskSet
from asyncmr.wire.attempts import BadRecord, Outcome, StagedFile, TableSchema, add_digest
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, ENDED, Counters, JobSpec, JobState, Phase, add_counters
from asyncmr.wire.tables import Mending, Parts, partitions_of

SET_ASIDE_AFTER = 3
SET_ASIDE_SECONDS = 120.0
_TELLING_MAPS = 16
_KEPT_CRASHES = 32


class ScheduledJob:
    def __init__(self, spec: JobSpec, at: float, cursor_base: int) -> None:
        self.spec, self.id, self.settings = spec, spec.id, spec.settings
        self.submitted_at, self.ended_at = at, 0.0
        self.state: JobState = "running"
        self.closing: Closing | None = None
        self.input_bytes = sum(each.size_bytes for each in spec.maps)
        self.sample = TaskSet("sample", int(spec.sample is not None))
        self.maps = TaskSet("map", len(spec.maps), spec.maps)
        self.reduces = TaskSet("reduce", spec.reducers)
        self.phases: dict[Phase, TaskSet] = {"sample": self.sample, "map": self.maps, "reduce": self.reduces}
        self.phases |= {"schema": TaskSet("schema", 0), "mend": TaskSet("mend", 0)}
        self.last_phase = self.reduces if spec.reducers else self.maps
        self.parts: Parts | None = None  # Once the last phase is complete.
        self.mendings: list[Mending] = []
        self.partitions: set[str] = set()
        self.boundaries: bytes | None = None if spec.sample else b""
        self.running: dict[int, Attempt] = {}
        self.history: list[Attempt] = []  # Attempts that have ended, in that order.
        self.fetching: set[int] = set()  # Reduce attempts not known to have all their input.
        self.maps_complete_at = at
        self.locations = LocationLog(cursor_base)
        self.outputs: dict[str, dict[int, Task]] = defaultdict(dict)  # By worker, then attempt.
        self.maps_digest = 0
        self.changed_outputs = 0
        self.last_attempt = 0
        self.workers: dict[str, None] = {}  # All that have had an attempt, in that order.
        self.done_counters: Counters = {}
        self._final_counters: Counters | None = None
        self.skipped = 0
        self.log_bytes = 0
        self.unreachable: set[str] = set()
        self.overtaken: set[str] = set()  # Workers that have lost to a backup, and not won since.
        self.set_aside_until: dict[str, float] = {}
        self._failing: dict[str, set[Task]] = defaultdict(set)
        if self.last_phase.complete:
            self._gather_parts()

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def error(self) -> str:
        return self.closing.error if self.closing else ""

    @property
    def complete(self) -> bool:
        return self.last_phase.complete and self.phases["schema"].complete and self.phases["mend"].complete

    @property
    def needs_maps(self) -> bool:
        """Lost map output is made again only for a reducer that lacks its input."""
        return self.sample.complete and bool(not self.spec.reducers or self.reduces.idle or self.fetching)

    def apply(self, fact: Fact) -> None:
        match fact:
            case Started():
                self._start(fact)
            case Ended():
                self._end(fact)
            case Dropped():
                self._drop(fact)
            case Closing():
                self.closing = fact
                self.state = "committing" if fact.result == "succeeded" else "aborting"
            case Closed():
                assert self.closing is not None
                self.state, self.ended_at = self.closing.result, fact.at
                self.spec = without_code(self.spec)
                self.outputs.clear()
            case _:
                assert_never(fact)

    def files(self) -> list[StagedFile]:
        """Those of a complete job."""
        assert self.parts is not None
        return self.parts.files(_outcomes(self.phases["mend"]))

    def table(self) -> TableSchema | None:
        return self.parts.table if self.parts else None

    def skipped_records(self) -> list[BadRecord]:
        return [bad for task in (*self.maps.tasks, *self.reduces.tasks) for bad in task.skipped_records()]

    def final_counters(self) -> Counters:
        """Added up in task order, so that float counters do not depend on who finished first."""
        if self._final_counters is None:
            total: Counters = dict.fromkeys(BUILT_IN_COUNTERS, 0)
            for _, outcome in self._winners():
                add_counters(total, outcome.counters)
            if local := sum(winner.start.local for winner, _ in self._winners()):
                total |= {"map_tasks": len(self.maps.tasks), "local_map_tasks": local}
            self._final_counters = total
        return self._final_counters

    def _winners(self) -> Iterator[tuple[Attempt, Outcome]]:
        for task in (*self.maps.tasks, *self.reduces.tasks):
            if task.winner and task.winner.outcome:
                yield task.winner, task.winner.outcome

    def _start(self, fact: Started) -> None:
        tasks = self.phases[fact.phase]
        task = tasks.tasks[fact.number]
        if task.idle:
            tasks.take(task)
        task.attempts += 1
        attempt = Attempt(self.id, task, task.attempts, fact, stage_since=fact.at)
        attempt.skips = tuple(task.trouble.skips) if task.trouble else ()
        task.running += (attempt,)
        self.workers[fact.worker], self.last_attempt = None, fact.attempt
        self.running[attempt.id] = tasks.running[attempt.id] = attempt
        if fact.phase == "reduce":
            self.fetching.add(attempt.id)

    def _end(self, fact: Ended) -> None:
        attempt, outcome = self.running.pop(fact.attempt), fact.outcome
        task, tasks = attempt.task, self.phases[attempt.task.phase]
        del tasks.running[attempt.id]
        self.fetching.discard(attempt.id)
        attempt.outcome, attempt.ended_at, attempt.progress, attempt.log = outcome, fact.at, None, ""
        task.running = tuple(other for other in task.running if other is not attempt)
        self.history.append(attempt)
        self.log_bytes += len(outcome.stdout) + len(outcome.stderr)
        if outcome.verdict == "done":
            self._win(attempt, outcome)
            return
        if outcome.verdict != "withdrawn":
            self._charge(attempt, outcome)
        if task.idle:
            tasks.requeue(task)

    def _win(self, attempt: Attempt, outcome: Outcome) -> None:
        task, tasks = attempt.task, self.phases[attempt.task.phase]
        before = task.winner.outcome if task.winner else None
        task.done, task.winner = True, attempt
        tasks.done += 1
        tasks.recent.append(outcome)
        for failed in self._failing.pop(attempt.worker, ()):
            del failed.troubled().unable[attempt.worker]
        self.overtaken.discard(attempt.worker)
        self.overtaken.update(rival.worker for rival in task.running if rival.id < attempt.id)
        self._count_skipped(task, len(outcome.bad_records))
        add_counters(self.done_counters, outcome.counters)
        if before:
            add_counters(self.done_counters, before.counters, -1)
        if task.phase == "sample":
            self.boundaries = outcome.boundaries
        elif task.phase == "schema":
            self._plan_mending(outcome)
        elif tasks is self.last_phase:
            self.partitions |= partitions_of(outcome)
            if tasks.complete:
                self._gather_parts()
        elif task.phase == "map" and self.spec.reducers:
            self.outputs[attempt.worker][attempt.id] = task
            self.locations.add(attempt, outcome.digest)
            self.maps_complete_at = attempt.ended_at
            if tasks.done <= _TELLING_MAPS:  # A large partition that started last would end the job alone.
                self.reduces.put_first(outcome.heavy_partitions)
            self.maps_digest = add_digest(self.maps_digest, task.number, outcome.digest)
            if before:
                self.maps_digest = add_digest(self.maps_digest, task.number, before.digest, -1)
                if before.digest != outcome.digest:
                    self._start_reducing_again(task)

    def _gather_parts(self) -> None:
        """From here on no map or reduce runs again, so the loss of map output does not matter."""
        self.outputs.clear()
        outcomes = _outcomes(self.maps) + _outcomes(self.reduces)
        self.parts = Parts([each for each in outcomes if each.files], bool(self.settings.single_file))
        if self.parts.need_schema_task:
            self.phases["schema"] = TaskSet("schema", 1)
        else:
            self._plan_mending(None)

    def _plan_mending(self, common: Outcome | None) -> None:
        assert self.parts is not None
        self.parts.common = common
        self.mendings = self.parts.mendings()
        self.phases["mend"] = TaskSet("mend", len(self.mendings))

    def _start_reducing_again(self, changed: Task) -> None:
        """A map's output has changed. Reducers that still run are checked by their digest as they end."""
        self.changed_outputs += 1
        changed.troubled().changed_outputs += self.reduces.done > 0
        if not self.reduces.done and not self.settings.skip_bad_records:
            return
        for task in self.reduces.tasks:
            self._count_skipped(task, 0)
            if task.trouble:  # Its keys have other positions now.
                task.trouble.skips, task.trouble.suspects, task.trouble.new_suspects = {}, set(), set()
            if task.done:
                self._undo(task)

    def _drop(self, fact: Dropped) -> None:
        task = self.maps.tasks[fact.number]
        assert task.winner is not None
        del self.outputs[task.winner.worker][task.winner.id]
        self.locations.remove(task.number)
        if fact.unreachable:
            self.unreachable.add(task.winner.worker)
        if fact.damaged or fact.unreachable:
            task.troubled().failed_on[task.winner.worker] += 1
        if not fact.planned:
            task.troubled().losses += 1
        self._undo(task)

    def _undo(self, task: Task) -> None:
        task.done = False
        self.phases[task.phase].done -= 1
        if task.idle:
            self.phases[task.phase].requeue(task)

    def _charge(self, attempt: Attempt, outcome: Outcome) -> None:
        task, trouble = attempt.task, attempt.task.troubled()
        if outcome.verdict == "crash" and outcome.culprit:
            trouble.crashed_in = (*trouble.crashed_in, outcome.culprit.stretch)[-_KEPT_CRASHES:]
        # A first crash names no record; if records may be skipped, the attempt that looks for it comes free.
        first_crash = outcome.verdict == "crash" and not outcome.accused() and not trouble.unexplained
        trouble.unexplained |= first_crash
        if outcome.verdict in ("user", "crash", "bad-records"):
            del trouble.unable[attempt.worker]  # It got as far as the user's code.
        if outcome.verdict in ("machine", "lost", "damaged", "stale"):
            trouble.losses += 1
            if outcome.verdict == "machine":
                trouble.unable[attempt.worker] += 1
        elif self.settings.skip_bad_records and (self._note_suspects(task, outcome) or first_crash):
            trouble.uninformed = task.attempts
            return
        elif attempt.number <= trouble.uninformed:
            return  # A backup has met the same record as the attempt beside it.
        else:
            trouble.failures += 1
        if outcome.verdict in ("user", "crash", "machine", "bug"):
            trouble.failed_on[attempt.worker] += 1
            self._failing[attempt.worker].add(task)
            if len(self._failing[attempt.worker]) >= SET_ASIDE_AFTER:
                self.set_aside_until[attempt.worker] = attempt.ended_at + SET_ASIDE_SECONDS

    def _note_suspects(self, task: Task, outcome: Outcome) -> bool:
        """Skip the records that fail for a second time. Whether the attempt brought that any closer."""
        trouble, accused = task.troubled(), outcome.accused()
        twice = (bad for bad in accused if bad.failed_twice or bad.position in trouble.suspects)
        convicted = [bad for bad in twice if bad.position not in trouble.skips]
        new = {bad.position for bad in accused} - trouble.suspects
        trouble.suspects |= new
        trouble.skips |= {bad.position: bad for bad in convicted}
        trouble.unexplained &= not convicted
        self._count_skipped(task, len(trouble.skips))
        # A fault that strikes a different record each time is the task's, and must use up its attempts.
        unconfirmed, trouble.new_suspects = trouble.new_suspects - trouble.skips.keys(), new
        return bool(convicted or (new and not unconfirmed))

    def _count_skipped(self, task: Task, count: int) -> None:
        if task.phase != "sample":  # A map task meets the same records.
            self.skipped += count - task.skipped
            task.skipped = count


def _outcomes(tasks: TaskSet) -> list[Outcome]:
    return [task.winner.outcome for task in tasks.tasks if task.winner and task.winner.outcome]


def without_code(spec: JobSpec) -> JobSpec:
    """What history keeps of a job."""
    return replace(
        spec,
        code=replace(spec.code, program=b"", files={}, surroundings=b"", sizes=()),
        maps=[replace(each, splits=b"") for each in spec.maps],
        sample=spec.sample and replace(spec.sample, splits=b""),
    )
