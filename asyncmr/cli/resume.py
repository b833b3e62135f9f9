"""Lets an embedded run go on after a crash.

Each step's id follows from the step itself, so when the same driver runs again it finds its earlier
steps in the journal: finished, or taken up where they stopped.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from asyncmr.api.cluster import Cluster, CommandContext
from asyncmr.cli.run_folder import (
    START_AGAIN,
    RunFolder,
    digest,
    exact_digest,
    folders_passed_over,
    input_digests,
)
from asyncmr.client.embedded import Embedded
from asyncmr.client.step import Step
from asyncmr.errors import AsyncmrError, UsageError
from asyncmr.master.journal import JournalError
from asyncmr.output.receipt import read_receipt
from asyncmr.plan.graph import FromShuffle
from asyncmr.plan.options import Options
from asyncmr.plan.result import Result
from asyncmr.storage import store_for
from asyncmr.wire.jobs import JobStatus


class ResumableCluster(Cluster):
    replays_steps = True

    def __init__(
        self, engine: Embedded, options: Options, context: CommandContext, folder: RunFolder, resuming: bool
    ) -> None:
        super().__init__(engine, options, context)
        self._embedded, self._folder, self._resuming = engine, folder, resuming
        self._repeats: Counter[str] = Counter()
        self._earlier_jobs = folder.outputs_by_job()
        if resuming:
            folder.drop_unchecked_files()
        if options.overwrite:
            folder.note({"overwrite": True})

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except JournalError as error:
            if not self._resuming:
                raise
            self._folder.delete_results()  # No master will.
            raise UsageError(f"cannot resume: {error}. Instead, {START_AGAIN}") from None

    async def __aexit__(self, *ending: Any) -> None:
        try:
            await self._cancel_orphans()
        finally:
            await super().__aexit__(*ending)

    def _name_step(self, step: Step) -> str:
        # A driver may write its own input files, and write them differently this time. A step that ran
        # again has a new id, and so have those that read its result.
        inputs = [
            source.origin.job if isinstance(source.origin, Result) else exact_digest(source.files)
            for source in step.plan.inputs
        ]
        code = [(each.digest, each.feeds) for each in self._shipper.fingerprints(step.plan, step.code)]
        texts = b" ".join([step.code.program, *step.code.files.values()])
        variables = sorted(each for each in os.environ.items() if each[0][1:] and each[0].encode() in texts)
        reducers = [
            stage.tasks.reducers for stage in step.plan.stages if isinstance(stage.tasks, FromShuffle)
        ]
        options = replace(step.options, overwrite=False)
        name = digest(
            [
                self._engine.client,
                code,
                variables,
                reducers,
                inputs,
                input_digests(step.plan.inputs),
                step.output,
                options,
            ]
        )
        self._repeats[name] += 1
        return f"{name}-{self._repeats[name]}"

    async def _run_step(self, step: Step) -> JobStatus:
        status = await self._run_or_follow(step)
        if step.single_file and status.state == "succeeded":
            self._folder.note_file(status.id, step.single_file)
        return status

    async def _run_or_follow(self, step: Step) -> JobStatus:
        if self._resuming:
            while status := await self._embedded.follow(step.id, self._context.watcher, step.temporary):
                if self._stands(step, status):
                    return status
                step = replace(step, id=digest(step.id))
            await self._cancel_orphans(step.output)
            if self._folder.may_overwrite(step.destination):
                step = replace(step, options=replace(step.options, overwrite=True))
        spec = await self._engine.specify(step)
        self._folder.note(
            {
                "modules": sorted(self._shipper.modules),
                "includes": step.options.includes,
                "code": spec.code.files_digest,
                "inputs": input_digests(step.plan.inputs),
                "passed_over": folders_passed_over(step.plan.inputs),
            }
        )
        if not step.temporary:
            self._note_output(step)
        return await self._engine.run(spec, step, self._context.watcher)

    def _note_output(self, step: Step) -> None:
        """An output that was free is this run's own, so a resumed run may replace what it finds there."""
        with suppress(OSError):  # The master will say what is wrong with it.
            was_free = not store_for(step.output).walk(step.output)
            self._folder.note({"output": step.output, "job": step.id, "was_free": was_free})

    async def _cancel_orphans(self, output: str | None = None) -> None:
        """A step that depends on the time or on chance has a new id, and its old job goes on unread."""
        for job in [job for job, path in self._earlier_jobs.items() if output in (None, path)]:
            with suppress(AsyncmrError):  # The journal may have lost it.
                await self._embedded.cancel(job)

    def _stands(self, step: Step, status: JobStatus) -> bool:
        """Whether the job from before the crash still counts as this step's outcome.

        It does not if it was cancelled, or if its output has since been deleted or replaced. A temporary
        output counts even then, since the driver may have deleted it.
        """
        if status.state == "succeeded" and step.single_file:
            if self._folder.has_noted_file_of(step.id):
                return self._folder.writer_of_file(step.single_file) == step.id
            return store_for(step.single_file).stat(step.single_file) is not None
        if status.state == "succeeded":
            return step.temporary or getattr(read_receipt(step.output), "job", None) == step.id
        return status.state != "cancelled"
