"""What must hold of the scheduler after every event.

The scheduler keeps counts and tells neighbours of changes. Here everything is worked out from the tasks.
"""

from collections import Counter

from asyncmr.master.scheduler.effects import Record
from asyncmr.master.scheduler.facts import (
    Closed,
    Closing,
    Dropped,
    Ended,
    Outdated,
    Released,
    Reopened,
    Started,
)
from tests.simulation.cache import execution_of


class Invariants:
    def __init__(self, world):
        self._world = world
        self._last_attempt = 0
        self._facts = Counter()
        self._once_released = set()
        self.ended = set()
        self.had_only_unsound_workers = False

    def check(self, scheduler, effects):
        changed = set()
        for effect in effects:
            if type(effect) is Record:
                changed.add(effect.job)
                self._check_fact(scheduler, effect.job, effect.fact)
        running = 0
        for job in scheduler.running_jobs.values():
            running += len(job.running)
            if job.id in changed:
                self._check_tasks(scheduler, job)
            self._check_lineage(scheduler, job)
        held = sum([len(worker.attempts) for worker in scheduler.workers.values()])
        assert running == held, "a worker has an attempt that no job runs"

    def _check_fact(self, scheduler, job_id, fact):
        assert job_id not in self.ended, "something happened to a job after its end"
        kind, world, job = type(fact), self._world, scheduler.jobs[job_id]
        self._facts[job_id] += 1
        if kind is Started:
            assert fact.attempt > self._last_attempt, "an attempt's id is not fresh"
            self._last_attempt = fact.attempt
            worker, spec = scheduler.workers[fact.worker], job.stages[fact.stage].spec
            assert not worker.draining, "a draining worker got a task"
            if spec.is_wide:
                assert spec.fits(worker.slots, worker.gpus), "a task is too wide for its worker"
                world.fired["wide attempt"] += 1
            if fact.backup:
                assert job.settings.backups, "a backup in a job that wants none"
                assert not world.healthy, "a backup in a healthy job"
                world.fired["backup"] += 1
        elif kind is Released:
            is_first = world.has_cache or (job_id, fact.stage) not in self._once_released
            assert is_first, "files that were made again are not kept"
            self._once_released.add((job_id, fact.stage))
            world.fired["released stage"] += 1
        elif kind is Reopened or kind is Outdated:
            assert not world.healthy, "a stage runs again in a healthy cluster"
            world.fired[f"{kind.__name__.lower()} stage"] += 1
        elif kind is Closing:
            self._check_size(job)
        elif kind is Closed:
            self.ended.add(job_id)
            world.fired[f"job {job.state}"] += 1
        elif kind is Dropped or (kind is Ended and fact.outcome.verdict != "done"):
            what = "dropped output" if kind is Dropped else f"{fact.outcome.verdict} attempt"
            assert not world.healthy or what == "withdrawn attempt", f"{what} in a healthy cluster"
            world.fired[what] += 1
            for stage in job.stages:
                takers = [world.workers[name] for name in scheduler.placement.workers_for(stage)]
                if takers and all(each.broken or each.blocked for each in takers):
                    self.had_only_unsound_workers = True

    def _check_size(self, job):
        """Neither the journal nor the log of locations has an entry for a pair of tasks."""
        attempts = len(job.history) + self._world.has_cache * sum(len(each.tasks) for each in job.stages)
        assert self._facts[job.id] <= 5 * attempts + 2 * len(job.stages) + 2, "the journal is not linear"
        log = job.locations
        assert log.cursor - log.base <= 2 * attempts, "the log of locations is not linear"

    def _check_tasks(self, scheduler, job):
        model, workers, unfinished, counters = self._world.jobs[job.id], scheduler.workers, 0, {}
        made = []
        for stage in job.stages[: model.planned_stages]:
            made.append(
                tuple([task.winner and model.made[execution_of(task.winner)] for task in stage.tasks])
            )
        for stage in job.stages:
            given = tuple([made[edge.source] for edge in stage.spec.edges])
            idle = done = standing = won = 0
            for task in stage.tasks:
                if task.winner:
                    won |= 1 << task.number
                if task.stands:
                    standing += 1
                    read = given and model.read[execution_of(task.winner)]
                    assert read == given, "a result stands on other input"
                if task.done:
                    done += 1
                    assert task.stands and not task.running, "a finished task still runs"
                elif task.running:
                    assert len({each.worker for each in task.running}) == len(task.running) <= 2
                    for attempt in task.running:
                        assert workers[attempt.worker].attempts[attempt.id] is attempt
                else:
                    idle += 1
            assert (idle, done, standing) == (stage.idle, stage.done, stage.standing), "the counts are wrong"
            unfinished += len(stage.tasks) - standing
            if won and stage.number < len(made) and model.spec.stages[stage.number].counted:
                counters[stage.name] = won
        assert unfinished, "a complete job still runs"
        counters["attempts"] = 0
        assert job.done_counters | {"attempts": 0} == counters, "a task is not counted exactly once"

    def _check_lineage(self, scheduler, job):
        needed, used = set(), set()  # Stages whose files some task has yet to fetch, or may be reading.
        for stage in reversed(job.stages):
            should_run = stage.number in needed or stage.standing < len(stage.tasks)
            has_work = should_run and stage.idle and job.lookup in (None, stage)
            lacks_input = should_run and stage.idle and not stage.is_restoring
            if lacks_input or any(not each.entry for each in stage.running.values()):
                sources = [edge.source for edge in stage.spec.edges if edge.kind != "summary"]
                used.update(sources)
                if lacks_input or stage.fetching:
                    needed.update(sources)
            if has_work:
                self._check_no_slot_is_wasted(scheduler, job, stage)
            if stage.spec.shuffles:
                self._check_files(scheduler, job, stage, should_run or stage.number in used)

    def _check_files(self, scheduler, job, stage, is_wanted):
        if is_wanted:
            for task in stage.tasks:
                if task.done:
                    holder = scheduler.workers.get(task.winner.worker)
                    is_kept = holder and stage.number in holder.jobs[job.id]
                    assert is_kept, "files that are needed are gone, and count as there"
            assert not stage.is_released, "a stage whose files are wanted counts as released"
            return
        assert not stage.running, "a task runs that nothing needs"
        if not stage.was_reopened:
            for worker in scheduler.workers.values():
                assert stage.number not in worker.jobs.get(job.id, ()), "files that could go are kept"

    def _check_no_slot_is_wasted(self, scheduler, job, stage):
        for edge, source in zip(stage.spec.edges, stage.sources, strict=True):
            ready = source.standing if edge.kind == "summary" else source.done
            if ready < edge.tasks and not stage.is_restoring:
                return
        if job.set_aside_until or job.unreachable:
            return
        placement = scheduler.placement
        if any(
            not each.reserved_for and placement.has_room_for(stage, each)
            for each in placement.workers.values()
        ):
            is_choosy = any(task.idle and task.setbacks.failed_on for task in stage.tasks)
            assert is_choosy, "a task waits beside a free slot"


def remembered(job):
    """What a restart must keep of a job."""

    def of_task(task):
        running = [(each.id, each.worker, each.skips) for each in task.running]
        winner = task.winner and (task.winner.id, task.winner.outcome)
        suspicions = task.suspicions and (task.suspicions.suspects, task.suspicions.convicted)
        return task.done, task.stands, task.skipped, winner, running, task.setbacks, suspicions

    stages = [
        (stage.spec, stage.digest, stage.is_released, stage.was_reopened, stage.is_restoring, stage.workers)
        for stage in job.stages
    ]
    tasks = [of_task(task) for stage in job.stages for task in stage.tasks]
    workers = job.set_aside_until, job.unreachable, job.overtaken
    return job.state, job.error, job.done_counters, job.skipped, workers, stages, tasks
