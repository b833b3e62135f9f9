"""`mr.Cluster` and `mr.run`: where a program hands over its jobs."""

import os
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Collection, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, Unpack

from asyncmr.api.computable import Computable, What
from asyncmr.api.enclosing import OpenBlocks
from asyncmr.api.job import Job
from asyncmr.api.job_plan import Inputs, inputs_of, plan_of
from asyncmr.client.blocking import run_aside, run_in_turn
from asyncmr.client.blocking import run_here as run_here
from asyncmr.client.caching import StepCache
from asyncmr.client.cancelling import forget_cancellation
from asyncmr.client.engine import Engine, Watcher
from asyncmr.client.progress import display_for_program
from asyncmr.client.run import Run, new_id
from asyncmr.client.shipping import Shipper
from asyncmr.client.step import Step
from asyncmr.errors import AsyncmrError, JobFailed, UsageError
from asyncmr.formats.base import Writer
from asyncmr.formats.layout import partition_columns
from asyncmr.formats.pairs import Pairs
from asyncmr.output.group import Group
from asyncmr.output.single_file import folder_beside
from asyncmr.plan.caching.steps import EarlierSteps
from asyncmr.plan.destination import check_partitioned, finished_file, input_schema, output_path, writer_for
from asyncmr.plan.graph import Plan
from asyncmr.plan.inputs import reader_of
from asyncmr.plan.options import Keywords, Options, PathName, check_whole
from asyncmr.plan.result import CounterTotals, Result, noting_captured_results
from asyncmr.process import at_import
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.storage import absolute
from asyncmr.wire.caching import CachePlace
from asyncmr.wire.http.access import Access, require_token
from asyncmr.wire.jobs import Code, EarlierWork, JobStatus, RunSpec
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:  # A program that only runs jobs need not load the planner of datasets.
    from asyncmr.api.persisting import KeptRecords
    from asyncmr.client.kept_work import KeptWork
    from asyncmr.plan.building import Flow


MAX_SLOTS = 4096
_NO_EARLIER_WORK = EarlierWork()

BLOCKS = OpenBlocks["Cluster"]()
# Actions may come from several threads, and pickling by value changes a table that the process shares.
_packing = threading.RLock()
os.register_at_fork(
    before=_packing.acquire, after_in_parent=_packing.release, after_in_child=_packing.release
)


@dataclass(frozen=True, slots=True)
class CommandContext:
    """The command on whose behalf a cluster runs jobs, and the module that its job file became.

    Tasks see what the process has changed since `baseline`. `group` is a driver's output, in which its steps
    may write theirs. `kept_work` is for a later try of the `run`.
    """

    name: str = ""
    job_module: str | None = None
    watcher: Watcher | None = None
    baseline: ProcessState | None = None
    group: Group | None = None
    run: Run | None = None
    kept_work: KeptWork | None = None


class Cluster:
    """Runs jobs and datasets inside `with` or `async with`. Its keywords are the defaults of every step.

    To the master, all that is done in the block is one run, which fails if the block raises. Outside any
    block, each action is a run.
    """

    keeps_records = True
    """Whether a later action could reuse what `persist()` keeps. If not, that is only a shared branch."""

    def __init__(self, engine: Engine, options: Options, context: CommandContext = CommandContext()) -> None:
        self._engine, self._options, self._context = engine, options, context
        self._shipper = Shipper(context.job_module, context.baseline)
        self._display = display_for_program()
        self._kept: KeptRecords | None = None
        self._run = context.run
        self._earlier_steps = EarlierSteps()
        self._used = False
        self._stop_unused: weakref.finalize[Any, Any] | None = None
        self._open_in: int | None = None  # The id of the process.

    @staticmethod
    def local(slots: int | None = None, *, gpus: int | None = None, **keywords: Unpack[Keywords]) -> Cluster:
        """A master and a worker on this machine, with a slot for each core unless `slots` is given."""
        options = Options().updated(keywords)
        if slots is not None:
            check_whole("slots", slots, 1, MAX_SLOTS)
        if gpus is not None:
            check_whole("gpus", gpus, 0, MAX_SLOTS)
        template = TemplateProcess()  # It loads Arrow while this process loads aiohttp.
        from asyncmr.client.embedded import Embedded

        return Cluster(Embedded(slots, template, gpus=gpus), options)

    @staticmethod
    def connect(
        url: str,
        *,
        token: str | None = None,
        tls_ca: str | None = None,
        serve_files: bool = False,
        **keywords: Unpack[Keywords],
    ) -> Cluster:
        """A running master. The token and the authority default to `ASYNCMR_TOKEN` and `ASYNCMR_TLS_CA`.

        With `serve_files`, workers read the inputs from this machine's disk, and write the outputs there.
        """
        from asyncmr.client.remote import Remote, files_for

        access = Access(token or require_token(), tls_ca=tls_ca or os.environ.get("ASYNCMR_TLS_CA"))
        context = CommandContext(baseline=ProcessState(at_import.VARIABLES, at_import.FOLDER))
        return Cluster(
            Remote(url, access, files=files_for(url, serve_files)), Options().updated(keywords), context
        )

    @staticmethod
    def sequential(
        only_maps: Collection[int] | None = None, slots: int | None = None, **keywords: Unpack[Keywords]
    ) -> Cluster:
        """This process alone, for `breakpoint()` and profilers. Tasks are cut as for `slots`."""
        from asyncmr.client.sequential import Sequential

        if slots is not None:
            check_whole("slots", slots, 1, MAX_SLOTS)
        return Cluster(Sequential(only_maps, slots or 1), Options().updated(keywords))

    def __enter__(self) -> Self:
        self.block(self._start())
        self._enter_block()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        BLOCKS.leave(self._ticket)
        if self.is_open:
            self.block(self._stop(error))

    async def __aenter__(self) -> Self:
        await self._start()
        self._enter_block()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        BLOCKS.leave(self._ticket)
        await self._stop(error)

    def _enter_block(self) -> None:
        self._ticket = BLOCKS.enter(self)
        self._run = self._run or Run(RunSpec(new_id(), _program_name(), is_driver=True))

    @property
    def is_open(self) -> bool:
        """Never in a forked child, which has none of the threads that serve it."""
        return self._open_in == os.getpid()

    def open_until_unused(self) -> None:
        """Open it outside any block. It closes with `close`, or when nothing refers to it any more."""
        self.block(self._start())
        self._stop_unused = weakref.finalize(self, _stop_unused, self._engine, os.getpid())
        self._stop_unused.atexit = False

    def close(self) -> None:
        if self.is_open:
            self.block(self._stop())

    def block[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for one of this cluster's coroutines, from any thread. Ctrl-C cancels it."""
        try:
            return run_in_turn(work) if self._engine.is_sequential else run_aside(work)
        except AsyncmrError as error:  # Its message says all, and our frames would bury that in a notebook.
            raise error.with_traceback(None) from error.__cause__

    async def _start(self) -> None:
        if self._used:
            raise UsageError("a cluster opens once: make a new one for each `with`")
        self._used = True
        await self._engine.start()
        self._open_in = os.getpid()

    async def _stop(self, error: BaseException | None = None) -> None:
        if self.is_open:
            self._open_in = None
            if self._stop_unused:
                self._stop_unused.detach()
            try:
                if self._run:
                    await self.end_run(self._run, error)
            finally:
                await self._engine.stop()

    async def end_run(self, run: Run, error: BaseException | None) -> None:
        if run.is_open:
            run.is_open = False
            await self._engine.end_run(run.spec.id, run.outcome(error))

    @asynccontextmanager
    async def _in_run(self, output: str) -> AsyncIterator[Run]:
        """The run that an action is a part of, or else one of its own."""
        if self._run:
            yield self._run
            return
        run = Run(RunSpec(new_id(), _program_name(), output))
        try:
            yield run
        except BaseException as error:
            await self.end_run(run, error)
            raise

    def _check_open(self) -> None:
        if not self.is_open:
            raise UsageError("the cluster is not open: use it inside `with` or `async with`")

    async def run(
        self, job: Job[Any, Any], inputs: Inputs, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        """Run a job to its end, or raise `mr.JobFailed`. With no `output`, the result is temporary."""
        self._check_open()
        if not isinstance(job, Job):
            raise UsageError(f"run() needs an mr.Job first, not {job!r:.100}")
        if not isinstance(output, str | os.PathLike | None):
            raise UsageError(f"the output is a path, not {output!r:.100}: put several inputs in a list")
        options, given = self._options.updated(keywords), inputs_of(job, inputs)
        options = _for_writers(options, keywords, [job.write])
        if output is None:
            options = replace(options, overwrite_partitions=False, single_file=False)
        if options.overwrite_partitions:
            check_partitioned([job.write])
        path = "" if output is None else output_path(output)
        listed = [each.listed for each in given]
        writer = Pairs() if output is None else writer_for(job.write, listed, path, options)
        plan = plan_of(job, given, writer, self._context.name)
        async with self._in_run(path) as run:
            return await self._run_plan(plan, path, options, run, run.ends_with(path))

    async def compute(
        self, what: What, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        """Compute a dataset, `dataset.to(writer)`, or a dict of those by name. Otherwise as `run`."""
        from asyncmr.api.dataset_plan import by_name, writers_of
        from asyncmr.api.temporary import warn_of_skipped

        self._check_open()
        if not isinstance(output, str | os.PathLike | None):
            raise UsageError(f"the output is a path, not {output!r:.100}")
        named, options = by_name(what), self._options.updated(keywords)
        path = "" if output is None else output_path(output)
        to_write = _for_writers(options, keywords, [each.writer for each in named.values() if each.writer])
        writers_of(named, path, to_write)  # It may refuse, which should not wait for what is to be kept.
        async with self._in_run(path) as run:
            if self.keeps_records:
                await self.kept.keep_all(
                    named, lambda node: self._compute({"": Computable(node)}, "", options, run)
                )
            named = self.kept.reusing(named)
            earlier = self.kept.earlier_work(named)
            result, _ = await self._compute(named, path, to_write, run, run.ends_with(path), earlier)
        if not path:
            warn_of_skipped(result)
        return result

    @property
    def kept(self) -> KeptRecords:
        from asyncmr.api.persisting import KeptRecords

        with _packing:
            self._kept = self._kept or KeptRecords()
            return self._kept

    async def _compute(
        self,
        named: Mapping[str, Computable],
        path: str,
        options: Options,
        run: Run,
        is_last: bool = False,
        earlier: EarlierWork = _NO_EARLIER_WORK,
    ) -> tuple[Result, Flow]:
        """One step. The flow is that of the first dataset."""
        from asyncmr.api.dataset_plan import plan_of_datasets

        if not path:
            options = replace(options, overwrite_partitions=False, single_file=False)
        plan, flows = plan_of_datasets(named, path, options, self._context.name)
        result = await self._run_plan(plan, path, options, run, is_last, earlier)
        if not path:
            result = replace(result, input_schema=input_schema(plan.inputs))
        return result, flows[0]

    async def _run_plan(
        self,
        plan: Plan,
        path: str,
        options: Options,
        run: Run,
        is_last: bool,
        earlier: EarlierWork = _NO_EARLIER_WORK,
    ) -> Result:
        """With no `path`, the result is temporary."""
        # Before anything is awaited, since a driver may go on to change what the job's functions see.
        with _packing, noting_captured_results() as captured:
            code, seeding = self._pack(plan, options), self._shipper.seeding
            step = Step(run.step_id(is_last), plan, code, seeding, path, not path, options, earlier)
            step = replace(step, run=run.spec, is_last=is_last)
            if options.single_file:
                step = replace(step, output=folder_beside(path), single_file=path)
            if place := self._cache_place(step):
                fingerprints = self._shipper.fingerprints(plan, code, self._engine.is_sequential)
                step = replace(step, cache=StepCache(place, fingerprints, self._earlier_steps, run.spec.id))
        step = replace(step, captured_results=frozenset(captured))
        if path and self._context.group:
            self._context.group.begin(path, options.single_file)
        if not path:
            folder = await self._engine.temp_folder(
                None if options.temp_dir is None else absolute(options.temp_dir)
            )
            step = replace(step, output=f"{folder}/{step.id}")
        if kept_work := self._context.kept_work:
            step = await kept_work.before(step)
        run.is_open = True
        status = await self._run_step(step)
        run.note(status, is_last)
        if status.state == "failed":
            raise JobFailed(status.error, reason=status.reason)
        if status.state != "succeeded":
            raise JobFailed(f"job {step.id} was cancelled: {status.error}", reason=status.reason)
        if kept_work:
            await kept_work.after(step)
        totals = CounterTotals(sorted(status.counters.items()))
        file = finished_file(step.single_file) if step.single_file else None
        readers = {each.name: reader_of(each.writer) for each in plan.outputs}
        return Result(step.destination, totals, status.id, readers.pop("", None), file, readers=readers)

    def _pack(self, plan: Plan, options: Options) -> Code:
        if not isinstance(options.requirements, str | os.PathLike):
            return self._shipper.pack(plan.program, options.includes, options.requirements)
        from asyncmr.client.requirements import declared, resolving

        packages = resolving.resolve(declared.from_file(os.fspath(options.requirements)))
        code = self._shipper.pack(plan.program, options.includes, packages)
        resolving.warn_of_other_versions(packages, self._shipper.modules)
        return code

    def _cache_place(self, step: Step) -> CachePlace | None:
        if step.options.cache is not None:
            return CachePlace(absolute(step.options.cache))
        return self._context.kept_work.cache_place(step) if self._context.kept_work else None

    async def _run_step(self, step: Step) -> JobStatus:
        spec, watcher = await self._engine.specify(step), self._context.watcher
        if watcher or self._engine.is_sequential:
            return await self._engine.run(spec, step, watcher)
        try:
            return await self._engine.run(spec, step, self._display)
        finally:
            self._display.forget(spec.id)


def run(
    job: Job[Any, Any],
    inputs: Inputs,
    output: PathName,
    *,
    master: str | None = None,
    serve_files: bool = False,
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
            cluster = (
                Cluster.connect(master, serve_files=serve_files, **keywords)
                if master
                else Cluster.local(slots, **keywords)
            )
        await cluster._start()  # Not `async with`, or other threads' actions could land on it.
        try:
            result = await cluster.run(job, inputs, output)
            if not sequential:
                forget_cancellation()
            return result
        finally:
            await cluster._stop()

    return run_here(whole()) if sequential else run_aside(whole())


def _program_name() -> str:
    return os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "python")


def _for_writers(options: Options, keywords: Keywords, writers: Sequence[Writer]) -> Options:
    """For an unpartitioned output, a step's `overwrite=True` wins over the cluster's `overwrite_partitions`.

    A driver that updates a table can then write other outputs too. A partitioned table keeps its other
    partitions either way.
    """
    if keywords.get("overwrite") and not any(map(partition_columns, writers)):
        return replace(options, overwrite_partitions=keywords.get("overwrite_partitions", False))
    return options


def _stop_unused(engine: Engine, pid: int) -> None:
    """On a new thread, since the garbage collector may call this on the very one that serves the engine."""
    if pid == os.getpid():
        threading.Thread(target=lambda: run_aside(engine.stop()), daemon=False).start()
