"""`mr.Cluster` and `mr.run`: where a program hands over its jobs."""

import os
import time
from collections.abc import Collection, Coroutine
from contextlib import closing
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, NoReturn, Self, TypeVar, Unpack

from asyncmr.api.computable import What
from asyncmr.api.job import Job
from asyncmr.api.job_plan import Inputs, inputs_of, plan_of
from asyncmr.client.cancelling import forget_cancellation
from asyncmr.client.engine import Engine, Watcher
from asyncmr.client.portal import Portal
from asyncmr.client.shipping import Shipper
from asyncmr.client.step import Step
from asyncmr.errors import JobFailed, UsageError
from asyncmr.formats.layout import partition_columns
from asyncmr.formats.pairs import Pairs
from asyncmr.output.group import Group
from asyncmr.output.single_file import folder_beside
from asyncmr.plan.destination import finished_file, output_path, writer_for
from asyncmr.plan.graph import Plan
from asyncmr.plan.inputs import reader_of
from asyncmr.plan.options import Keywords, Options, PathName, check_whole
from asyncmr.plan.result import CounterTotals, Result
from asyncmr.process import at_import
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.storage import absolute
from asyncmr.wire.http.access import Access, require_token
from asyncmr.wire.jobs import JobStatus
from asyncmr.worker.launch import TemplateProcess

T = TypeVar("T")

MAX_SLOTS = 4096


@dataclass(frozen=True, slots=True)
class CommandContext:
    """The command on whose behalf a cluster runs jobs, and the module that its job file became.

    Tasks see what the process has changed since `baseline`. `group` is a driver's output, in which its steps
    may write theirs.
    """

    name: str = ""
    job_module: str | None = None
    watcher: Watcher | None = None
    baseline: ProcessState | None = None
    group: Group | None = None


class Cluster:
    """Runs jobs inside `async with`. Keywords given here are the defaults of every `run`."""

    def __init__(self, engine: Engine, options: Options, context: CommandContext = CommandContext()) -> None:
        self._engine, self._options, self._context = engine, options, context
        self._shipper = Shipper(context.job_module, context.baseline)
        self._open = self._used = False

    @staticmethod
    def local(slots: int | None = None, **keywords: Unpack[Keywords]) -> "Cluster":
        """A master and a worker on this machine, with a slot for each core unless `slots` is given."""
        options = Options().updated(keywords)
        if slots is not None:
            check_whole("slots", slots, 1, MAX_SLOTS)
        template = TemplateProcess()  # It loads Arrow while this process loads aiohttp.
        from asyncmr.client.embedded import Embedded

        return Cluster(Embedded(slots, template), options)

    @staticmethod
    def connect(
        url: str, *, token: str | None = None, tls_ca: str | None = None, **keywords: Unpack[Keywords]
    ) -> "Cluster":
        """A running master. The token and the authority default to `ASYNCMR_TOKEN` and `ASYNCMR_TLS_CA`."""
        from asyncmr.client.remote import Remote

        access = Access(token or require_token(), tls_ca=tls_ca or os.environ.get("ASYNCMR_TLS_CA"))
        context = CommandContext(baseline=ProcessState(at_import.VARIABLES, at_import.FOLDER))
        return Cluster(Remote(url, access), Options().updated(keywords), context)

    @staticmethod
    def sequential(
        only_maps: Collection[int] | None = None, slots: int | None = None, **keywords: Unpack[Keywords]
    ) -> "Cluster":
        """This process alone, for `breakpoint()` and profilers. Tasks are cut as for `slots`."""
        from asyncmr.client.sequential import Sequential

        if slots is not None:
            check_whole("slots", slots, 1, MAX_SLOTS)
        return Cluster(Sequential(only_maps, slots or 1), Options().updated(keywords))

    def __enter__(self) -> NoReturn:
        raise UsageError("a cluster needs `async with`; outside a coroutine, use mr.run(job, inputs, output)")

    def __exit__(self, *error: object) -> None:
        """Python looks for this before it calls `__enter__`."""

    async def __aenter__(self) -> Self:
        if self._used:
            raise UsageError("a cluster opens once: make a new one for each `async with`")
        self._used = True
        await self._engine.start()
        self._open = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open = False
        await self._engine.stop()

    async def run(
        self, job: Job[Any, Any], inputs: Inputs, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        """Run a job to its end, or raise `mr.JobFailed`. With no `output`, the result is temporary."""
        if not self._open:
            raise UsageError("the cluster is not open: use it inside `async with`")
        if not isinstance(job, Job):
            raise UsageError(f"run() needs an mr.Job first, not {job!r:.100}")
        if not isinstance(output, str | os.PathLike | None):
            raise UsageError(f"the output is a path, not {output!r:.100}: put several inputs in a list")
        options, given = self._options.updated(keywords), inputs_of(job, inputs)
        if output is None:
            options = replace(options, overwrite_partitions=False, single_file=False)
        elif keywords.get("overwrite") and not partition_columns(job.write):
            # A driver may write other things beside its tables. A table's partitions are kept either way.
            options = replace(options, overwrite_partitions=keywords.get("overwrite_partitions", False))
        path = "" if output is None else output_path(output)
        listed = [each.listed for each in given]
        writer = Pairs() if output is None else writer_for(job.write, listed, path, options)
        return await self._run_plan(plan_of(job, given, writer, self._context.name), path, options)

    async def compute(
        self, what: What, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        """Compute a dataset, `dataset.to(writer)`, or a dict of those by name. Otherwise as `run`."""
        from asyncmr.api.dataset_plan import plan_of_datasets

        if not self._open:
            raise UsageError("the cluster is not open: use it inside `async with`")
        options, path = self._options.updated(keywords), "" if output is None else output_path(output)
        if output is None:
            options = replace(options, overwrite_partitions=False, single_file=False)
        return await self._run_plan(plan_of_datasets(what, path, options, self._context.name), path, options)

    async def _run_plan(self, plan: Plan, path: str, options: Options) -> Result:
        """With no `path`, the result is temporary."""
        # Before anything is awaited, since a driver may go on to change what the job's functions see.
        code, seeding = self._shipper.pack(plan.program, options.includes), self._shipper.seeding
        step = Step("", plan, code, seeding, path, not path, options)
        if options.single_file:
            step = replace(step, output=folder_beside(path), single_file=path)
        step = replace(step, id=self._name_step(step))
        if path and self._context.group:
            self._context.group.begin(path, options.single_file)
        if not path:
            folder = await self._engine.temp_folder(
                None if options.temp_dir is None else absolute(options.temp_dir)
            )
            step = replace(step, output=f"{folder}/{step.id}")
        status = await self._run_step(step)
        if status.state == "failed":
            raise JobFailed(status.error)
        if status.state != "succeeded":
            raise JobFailed(f"job {step.id} was cancelled: {status.error}")
        counters = CounterTotals(sorted(status.counters.items()))
        file = finished_file(step.single_file) if step.single_file else None
        readers = {each.name: reader_of(each.writer) for each in plan.outputs}
        return Result(step.destination, counters, status.id, readers.pop("", None), file, readers=readers)

    def _name_step(self, step: Step) -> str:
        return f"{time.strftime('%m%d-%H%M%S')}-{os.urandom(3).hex()}"

    async def _run_step(self, step: Step) -> JobStatus:
        return await self._engine.run(await self._engine.specify(step), step, self._context.watcher)


def run(
    job: Job[Any, Any],
    inputs: Inputs,
    output: PathName,
    *,
    master: str | None = None,
    slots: int | None = None,
    sequential: bool = False,
    **keywords: Unpack[Keywords],
) -> Result:
    """Run one job and wait for it, from a script or a notebook: on this machine, or on `master`."""
    if master is not None and (slots is not None or sequential):
        raise UsageError("slots= and sequential= are for a run on this machine: leave them or master= out")
    if output is None:
        raise UsageError(
            "mr.run needs an output; temporary results live inside `async with mr.Cluster.local()`"
        )

    async def whole() -> Result:
        if sequential:
            cluster = Cluster.sequential(slots=slots, **keywords)
        else:
            cluster = Cluster.connect(master, **keywords) if master else Cluster.local(slots, **keywords)
        async with cluster:
            result = await cluster.run(job, inputs, output)
            if not sequential:
                forget_cancellation()
            return result

    return run_here(whole()) if sequential else _run_aside(whole())


def run_here(work: Coroutine[Any, Any, T]) -> T:
    """Run a sequential cluster's coroutine, which never waits, on this thread and with no loop."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a sequential run waited for something")


def _run_aside(work: Coroutine[Any, Any, T]) -> T:
    with closing(Portal()) as portal:
        return portal.block(work)
