"""Runs a job's tasks one after another in this process, so that debuggers and profilers see them."""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from itertools import count

from msgspec.structs import replace

from asyncmr.client.engine import Watcher
from asyncmr.client.step import Step
from asyncmr.errors import JobFailed, UsageError
from asyncmr.output.commit import commit_failure
from asyncmr.output.single_file import claim_for
from asyncmr.output.staging import make_durable
from asyncmr.process.inherited import process_state
from asyncmr.storage import absolute, store_for
from asyncmr.storage.scratch import Scratch, default_scratch_dir
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.crash_note import CrashNote
from asyncmr.task.execute import execute
from asyncmr.wire.attempts import (
    Assignment,
    BadRecord,
    Outcome,
    StagedFile,
    TableSchema,
    describe_failure,
)
from asyncmr.wire.execution import SPILLED_ROW, Finished, RunAttempt, Segment, part_digits, spill_path
from asyncmr.wire.http.secrecy import TOKEN_VARIABLE
from asyncmr.wire.jobs import (
    Counters,
    JobSpec,
    JobState,
    JobStatus,
    Phase,
    PhaseStatus,
    add_counters,
    temp_folder,
)
from asyncmr.wire.messages import pack
from asyncmr.wire.tables import MAX_PARTITIONS, TOO_MANY_PARTITIONS, OutputFiles, Parts, partitions_of


class Sequential:
    """With `only_maps`, a step that reads no earlier step's output leaves its other map tasks out."""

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

    async def run(self, spec: JobSpec, step: Step, watcher: Watcher | None) -> JobStatus:
        numbers = self._maps_to_run(step, len(spec.maps))
        self._outputs.add(f"{step.destination}/")
        scratch, claim = f"{self._scratch.path}/{spec.id}", claim_for(spec.output, spec.id, spec.settings)
        claim.take(spec.settings.overwrite)
        with ExitStack() as cleanup:
            cleanup.callback(claim.abort)
            os.mkdir(scratch)
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            if spec.code.includes:
                spec.code.write_files(f"{scratch}/code")
                sys.path.append(f"{scratch}/code")
                cleanup.callback(sys.path.remove, f"{scratch}/code")
            job, folder = (
                _Job(spec, step, scratch, watcher),
                f"{scratch}/code" if spec.code.includes else None,
            )
            with process_state.changed(process_state.ProcessState({TOKEN_VARIABLE: None}, folder)):
                job.run(numbers)
            make_durable(spec.output, spec.id, job.files)
            try:
                claim.commit([OutputFiles("", tuple(job.files), job.table)], job.counters, job.skipped)
            except OSError as error:
                raise JobFailed(commit_failure(spec.output, error, claim.has_plan)) from error
        return job.report(ended=True)

    def _maps_to_run(self, step: Step, count: int) -> Collection[int]:
        inputs = (file.path for source in step.sources for file in source.files)
        if self._only_maps is None or any(f"{path}/".startswith(tuple(self._outputs)) for path in inputs):
            return range(count)
        for number in self._only_maps:
            if number not in range(count):
                raise UsageError(f"there is no map task {number}: the job has {count}; --maps sets how many")
        return sorted(set(self._only_maps))


class _Job:
    def __init__(self, spec: JobSpec, step: Step, scratch: str, watcher: Watcher | None) -> None:
        self._spec, self._step, self._watcher = spec, step, watcher
        blank = Assignment(0, spec.id, "map", 0, 0)
        digits = part_digits(len(spec.maps), spec.reducers)
        self._run = RunAttempt(
            blank, spec.settings, spec.reducers, spec.output, scratch, "slot", part_digits=digits
        )
        self._slot_values: dict[object, object] = {}
        self._started, self._attempts = time.monotonic(), 0
        self._done = Counter[str]()
        self._written: list[Outcome] = []
        self._partitions: set[str] = set()
        self.table: TableSchema | None = None
        self.files: list[StagedFile] = []
        self.counters: Counters = {}
        self.skipped: list[BadRecord] = []

    def run(self, maps: Collection[int]) -> None:
        spec, inputs = self._spec, [list[Segment]() for _ in range(self._spec.reducers)]
        if spec.sample:
            self._run = replace(
                self._run, boundaries=self._task("sample", 0, spec.sample.splits).outcome.boundaries
            )
        for number in maps:
            table = self._task("map", number, spec.maps[number].splits).spilled
            for partition, *extent in SPILLED_ROW.iter_unpack(table):
                inputs[partition].append(
                    Segment(-1, spill_path(self._run.scratch, "slot", partition), *extent)
                )
        for number, segments in enumerate(inputs):
            self._run = replace(self._run, inputs=tuple(segments))
            self._task("reduce", number, b"")
        self._run = replace(self._run, inputs=())
        parts = Parts(self._written, bool(spec.settings.single_file))
        if parts.need_schema_task:
            parts.common = self._task("schema", 0, parts.evidence()).outcome
        mendings = enumerate(parts.mendings())
        self.files = parts.files(
            [self._task("mend", number, pack(each)).outcome for number, each in mendings]
        )
        self.table = parts.table

    def report(self, ended: bool = False) -> JobStatus:
        spec = self._spec
        maps, reduces = (
            PhaseStatus(total, 0, self._done[phase], self._done[phase] / total if total else 1.0)
            for phase, total in (("map", len(spec.maps)), ("reduce", spec.reducers))
        )
        seconds, input_bytes = time.monotonic() - self._started, sum(each.size_bytes for each in spec.maps)
        state: JobState = "succeeded" if ended else "running"
        status = JobStatus(
            spec.id, spec.name, state, maps, reduces, dict(self.counters), seconds, input_bytes
        )
        if self._watcher:
            self._watcher(status)
        return status

    def _task(self, phase: Phase, number: int, splits: bytes) -> Finished:
        """A failure is not retried: it is there to be looked at. Only bad records get further attempts."""
        limit, skips = self._spec.settings.skip_bad_records, dict[int, BadRecord]()
        suspects: set[int] = set()
        for tries in count(1):
            self._attempts += 1
            order = Assignment(self._attempts, self._spec.id, phase, number, tries, splits, tuple(skips))
            attempt = RunningAttempt(
                self._step.program,
                replace(self._run, assignment=order),
                CrashNote(),
                self._step.seeding,
                self._slot_values,
            )
            finished = execute(attempt, interactive=True)
            outcome = finished.outcome
            accused = outcome.accused() if limit and outcome.verdict != "done" else []
            convicted = {bad.position: bad for bad in accused if bad.failed_twice or bad.position in suspects}
            is_closer = bool(convicted.keys() - skips.keys() or (accused and suspects <= skips.keys()))
            skips |= convicted
            suspects = {bad.position for bad in accused}
            found = len(outcome.bad_records) if outcome.verdict == "done" else len(skips)
            over = phase != "sample" and len(self.skipped) + found > limit
            if over or not (is_closer or outcome.verdict == "done"):
                raise JobFailed(describe_failure(phase, number, 1, outcome, limit, over))
            if outcome.verdict == "done":
                break
        self._done[phase] += 1
        if outcome.files and phase != "mend":
            self._written.append(outcome)
            self._partitions |= partitions_of(outcome)
            if len(self._partitions) > MAX_PARTITIONS:
                raise JobFailed(TOO_MANY_PARTITIONS)
        add_counters(self.counters, outcome.counters)
        self.skipped += outcome.skipped(skips)
        self.report()
        return finished
