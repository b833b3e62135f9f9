"""Runs an attempt to its outcome, whatever happens in it, and says whose fault a failure is."""

import gc
import os
import shutil
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter

from msgspec.structs import replace

from asyncmr.errors import ContractError, InputError, JobFailed, MachineError
from asyncmr.process.progress import tracked_in
from asyncmr.process.tracebacks import has_user_frames
from asyncmr.shuffle.spill import DamagedSegment, damaged
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.bad_records import EnoughFound, can_be_a_records_fault, try_suspects_again
from asyncmr.task.map_task import rehearse_map, run_map
from asyncmr.task.mending import run_mend, run_schema
from asyncmr.task.reduce_task import rehearse_reduce, run_reduce
from asyncmr.task.sampling import run_sample
from asyncmr.task.writing import stage_side_files
from asyncmr.wire.attempts import Outcome, Verdict
from asyncmr.wire.execution import Finished

# The collector would otherwise walk every batch of young tuples several times, to no avail.
_GC_THRESHOLD = 50_000
# The tasks whose records and counters do not count.
_WITHOUT_RECORDS = {"sample": run_sample, "schema": run_schema, "mend": run_mend}


def execute(attempt: RunningAttempt, interactive: bool = False) -> Finished:
    """In an `interactive` run, Ctrl-C and quitting the debugger pass through."""
    started = time.perf_counter()
    try:
        with _running(attempt):
            finished = _run(attempt)
    except BaseException as error:
        if interactive and isinstance(error, KeyboardInterrupt | BdbQuit):
            raise
        finished = Finished(_failure(attempt, error))
    attempt.switch("")
    seconds = time.perf_counter() - started
    outcome = replace(finished.outcome, seconds=seconds, stage_seconds=dict(attempt.stage_seconds))
    return replace(finished, outcome=outcome)


@contextmanager
def _running(attempt: RunningAttempt) -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    shutil.rmtree(attempt.progress.folder, ignore_errors=True)  # A resumed run repeats an attempt.
    order = attempt.run.assignment
    try:
        with tracked_in(attempt.progress), attempt.progress.seeding.for_task(f"{order.phase} {order.number}"):
            yield
    finally:
        gc.set_threshold(*thresholds)
        shutil.rmtree(attempt.progress.folder, ignore_errors=True)


def _run(attempt: RunningAttempt) -> Finished:
    phase = attempt.run.assignment.phase
    if phase in _WITHOUT_RECORDS:
        return Finished(_WITHOUT_RECORDS[phase](attempt))
    try:
        finished = run_map(attempt) if phase == "map" else Finished(run_reduce(attempt))
        if attempt.suspects:
            attempt.is_tainted |= os.path.isdir(
                attempt.progress.folder
            )  # A failed call may have written there.
            try_suspects_again(attempt, rehearse_map if phase == "map" else rehearse_reduce)
    except EnoughFound:
        attempt.is_tainted = True
    if attempt.suspects and (attempt.is_tainted or not all(each.failed_twice for each in attempt.suspects)):
        return Finished(Outcome("bad-records", bad_records=tuple(attempt.suspects)))
    attempt.skipped = sorted(attempt.skipped + attempt.suspects, key=attrgetter("position"))
    attempt.suspects = []
    outcome = replace(
        finished.outcome,
        files=(*finished.outcome.files, *stage_side_files(attempt)),
        counters=attempt.counters(),
        bad_records=tuple(attempt.skipped),
    )
    return replace(finished, outcome=outcome)


def _failure(attempt: RunningAttempt, error: BaseException) -> Outcome:
    if isinstance(error, DamagedSegment) and error.segment.source >= 0:
        return Outcome(
            "damaged", str(error), damaged_maps=(error.segment.source, *damaged(attempt.run.inputs))
        )
    if isinstance(error, MachineError | InputError):
        return Outcome("machine" if isinstance(error, MachineError) else "input", str(error))
    if isinstance(error, JobFailed):
        return Outcome("user", str(error))
    if isinstance(error, ModuleNotFoundError):
        return Outcome("machine", f"{missing_module(error)}\n{attempt.explain(error)}")
    culprit = None
    with suppress(Exception):  # A custom reader's `position` must not hide the error itself.
        culprit = attempt.culprit() if can_be_a_records_fault(error) else None
    verdict: Verdict = "user"
    text = attempt.explain(error)
    if isinstance(error, MemoryError):
        text += "\nThe slot ran out of memory: hold less in the job's functions, or run fewer --slots"
    elif isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename or "/")):
        text += f"\nIf that is a file of yours, ship it with the job: --include {error.filename}"
    elif not (culprit or has_user_frames(error) or isinstance(error, ContractError) or attempt.in_map_split):
        verdict, text = "bug", "".join(traceback.format_exception(error))
    return Outcome(verdict, text, culprit, bad_records=tuple(attempt.suspects))


def missing_module(error: ModuleNotFoundError) -> str:
    return (
        f"cannot import {error.name}: install its package on every worker, or ship your own module "
        "with --include"
    )
