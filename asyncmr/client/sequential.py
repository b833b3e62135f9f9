"""Runs a job's tasks one after another in this process, so that debuggers and profilers see them.

The master's scheduler decides what runs, as it would for one worker with one slot.
"""

import os
import shutil
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack

from msgspec.structs import replace

from asyncmr.client.engine import Watcher
from asyncmr.client.step import Step
from asyncmr.errors import JobFailed, Reason, UsageError
from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.finishing import files_to_commit
from asyncmr.master.scheduler.stage import Attempt
from asyncmr.output.commit import commit_failure
from asyncmr.output.single_file import claim_for
from asyncmr.output.staging import make_durable
from asyncmr.process.inherited import process_state
from asyncmr.storage import absolute, store_for
from asyncmr.storage.scratch import Scratch, default_scratch_dir
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.crash_note import CrashNote
from asyncmr.task.execute import execute
from asyncmr.task.observing.watching import watched
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.execution import EdgeInput, RunAttempt, stage_folder
from asyncmr.wire.http.secrecy import TOKEN_VARIABLE
from asyncmr.wire.jobs import JobSpec, JobStatus, temp_folder
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.runs import RunOutcome
from asyncmr.wire.workers import Join, Report
from asyncmr.worker.job_store import ShuffleFiles

_WORKER = Join("sequential", name="", address="", slots=1, python=PYTHON_VERSION)


class Sequential:
    """With `only_maps`, a step that reads no earlier step's output leaves its other map tasks out."""

    is_sequential = True

    def __init__(self, only_maps: Collection[int] | None = None, planned_slots: int = 1) -> None:
        self.client = os.urandom(6).hex()
        self._only_maps, self._planned_slots = only_maps, planned_slots
        self._temp_folders: set[str] = set()
        self._outputs: set[str] = set()

    async def start(self) -> None:
        self._scratch = Scratch.fresh(default_scratch_dir())

    async def stop(self) -> None:
        self._scratch.delete()
        for folder in self._temp_folders:
            store_for(folder).delete_tree(folder)

    async def specify(self, step: Step) -> JobSpec:
        return step.specify(self.client, self._planned_slots)

    async def temp_folder(self, temp_dir: str | None) -> str:
        self._temp_folders.add(folder := temp_folder(absolute(temp_dir or self._scratch.path), self.client))
        return folder

    async def end_run(self, run: str, outcome: RunOutcome) -> None:
        pass

    async def run(self, spec: JobSpec, step: Step, watcher: Watcher | None) -> JobStatus:
        only_maps = self._maps_to_run(step, spec)
        variables = {TOKEN_VARIABLE: None, **_use_packages(spec)}
        self._outputs.add(f"{step.destination}/")
        scratch, claim = (
            f"{self._scratch.path}/{spec.id}",
            claim_for(spec),
        )
        claim.take(spec.settings.overwrite)
        with ExitStack() as cleanup:
            cleanup.callback(claim.abort)
            os.mkdir(scratch)
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            if spec.code.includes:
                spec.code.write_files(f"{scratch}/code")
                sys.path.append(f"{scratch}/code")
                cleanup.callback(sys.path.remove, f"{scratch}/code")
            if spec.settings.cache:
                cleanup.enter_context(watched())  # Once, and not for each task.
            run = _Run(spec, step, scratch, watcher)
            folder = f"{scratch}/code" if spec.code.includes else None
            with process_state.changed(process_state.ProcessState(variables, folder)):
                run.run_tasks(only_maps)
            outputs = files_to_commit(run.job)
            make_durable(spec.output, spec.id, [file for output in outputs for file in output.files])
            try:
                claim.commit(outputs, run.job.final_counters(), run.job.skipped_records())
            except OSError as error:
                problem = commit_failure(spec.output, error, claim.has_plan)
                raise JobFailed(problem, reason=Reason.COMMIT_FAILED) from error
        return run.end()

    def _maps_to_run(self, step: Step, spec: JobSpec) -> Collection[int] | None:
        """None for all."""
        inputs = (file.path for listed in step.plan.inputs for file in listed.files)
        if self._only_maps is None or any(f"{path}/".startswith(tuple(self._outputs)) for path in inputs):
            return None
        count = max(len(its) for stage, its in zip(spec.stages, spec.inputs, strict=True) if stage.counted)
        for number in self._only_maps:
            if number not in range(count):
                raise UsageError(f"there is no map task {number}: the job has {count}; --maps sets how many")
        return set(self._only_maps)


def _use_packages(spec: JobSpec) -> dict[str, str]:
    """Make the job's packages importable. Returns the variables by which its commands find them."""
    if not spec.code.packages:
        return {}
    from asyncmr.client.requirements.activating import activate

    environment = activate(spec.code.packages)
    return environment.variables if environment else {}


class _Run:
    def __init__(self, spec: JobSpec, step: Step, scratch: str, watcher: Watcher | None) -> None:
        self._spec, self._step, self._scratch, self._watcher = spec, step, scratch, watcher
        self._program = step.plan.program
        self._files = ShuffleFiles(scratch)
        self._stages_kept: set[int] = set()
        self._slot_values: dict[object, object] = {}
        self._scheduler = Scheduler(float("inf"), 0, time.monotonic())
        self._scheduler.join(_WORKER, time.monotonic())
        # A failure is not retried: it is there to be looked at. Only bad records get further attempts.
        settings = replace(spec.settings, max_attempts=1)
        stages = [replace(stage, cpus=1, gpus=0) for stage in spec.stages]  # It has the process to itself.
        self._scheduler.submit(replace(spec, settings=settings, stages=stages), time.monotonic())
        self.job = self._scheduler.jobs[spec.id]

    def run_tasks(self, only_maps: Collection[int] | None) -> None:
        while self.job.state == "running":
            attempt = next(each for each in self.job.running.values() if each.task.stage.supply == "all")
            task, outcome = attempt.task, Outcome("done")
            if only_maps is None or task.number in only_maps or not (task.input and task.stage.spec.counted):
                outcome = self._execute(attempt)
            outcome = replace(outcome, input_digest=task.stage.input_digest)
            self._scheduler.report(Report(_WORKER.id, 0, attempt.id, outcome), time.monotonic())
            self._delete_released_files()
            if self._watcher:
                self._tell_watcher()
        if self.job.state != "committing":
            raise JobFailed(self.job.error, reason=self.job.closing.why if self.job.closing else None)

    def end(self) -> JobStatus:
        self._scheduler.closed(self.job.id, "", time.monotonic())
        return self._tell_watcher()

    def _tell_watcher(self) -> JobStatus:
        status = views.status(self._scheduler, self.job, time.monotonic())
        if self._watcher:
            self._watcher(status)
        return status

    def _execute(self, attempt: Attempt) -> Outcome:
        assignment, spec = views.assignment(attempt), self._spec
        os.makedirs(f"{self._scratch}/{stage_folder(assignment.stage)}", exist_ok=True)
        self._stages_kept.add(assignment.stage)
        prefix = f"{stage_folder(assignment.stage)}/slot"
        inputs = () if attempt.entry else self._inputs(attempt)
        run = RunAttempt(assignment, spec.settings, spec.output, self._scratch, prefix, inputs=inputs)
        running = RunningAttempt(
            run, self._program.writers, CrashNote(), self._step.seeding, self._slot_values
        )
        finished = execute(self._program, running, interactive=True)
        if finished.spilled:
            self._files.add(
                assignment.stage, assignment.id, prefix, finished.spilled, finished.outcome.shuffle_bytes
            )
        return finished.outcome

    def _inputs(self, attempt: Attempt) -> tuple[EdgeInput, ...]:
        stage, inputs = attempt.task.stage, []
        for edge, source in zip(stage.spec.edges, stage.sources, strict=True):
            if edge.kind == "summary":
                inputs.append(EdgeInput(summaries=views.summaries(source).summaries))
                continue
            partition = edge.partition_of(attempt.task.number)
            held = (self._files.segments(task.winner.id, partition) for task in source.tasks if task.winner)
            inputs.append(EdgeInput(tuple(segment for segments in held for segment in segments or ())))
        return tuple(inputs)

    def _delete_released_files(self) -> None:
        for stage in [number for number in self._stages_kept if self.job.stages[number].is_released]:
            self._stages_kept.remove(stage)
            self._files.forget(stage)
            shutil.rmtree(f"{self._scratch}/{stage_folder(stage)}", ignore_errors=True)
