"""Runs an attempt to its outcome, whatever happens in it, and says whose fault a failure is."""

import gc
import os
import shutil
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from asyncmr.errors import ContractError, InputError, JobFailed, MachineError
from asyncmr.process.progress import tracked_in
from asyncmr.process.tracebacks import has_user_frames
from asyncmr.shuffle.spill import DamagedSegment, damaged
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.bad_records import (
    Checkpoint,
    EnoughFound,
    can_be_a_records_fault,
    is_skipping,
    try_suspects_again,
)
from asyncmr.task.caching.attempts import run_cached
from asyncmr.task.caching.lookup import look_up
from asyncmr.task.job_code import code_of
from asyncmr.task.job_stages import JobStage
from asyncmr.task.mending import TableWork
from asyncmr.task.observing.recording import note_roots
from asyncmr.task.products import Products
from asyncmr.task.program import Program, Work
from asyncmr.task.sinks.writing import stage_side_files
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.execution import Finished
from asyncmr.wire.stages import LOOKUP

# The collector would otherwise walk every batch of young tuples several times, to no avail.
_GC_THRESHOLD = 50_000


def execute(program: Program, attempt: RunningAttempt, interactive: bool = False) -> Finished:
    """In an `interactive` run, Ctrl-C and quitting the debugger pass through."""
    started = time.perf_counter()
    try:
        with _running(attempt):
            finished = _reuse_or_run(program, attempt)
    except BaseException as error:
        if interactive and isinstance(error, KeyboardInterrupt | BdbQuit):
            raise
        finished = Finished(_failure(attempt, error))
    attempt.switch("")
    attempt.cursor = None  # It refers back to the attempt, which would stay until a full collection.
    seconds = time.perf_counter() - started
    outcome = replace(finished.outcome, seconds=seconds, activity_seconds=dict(attempt.activity_seconds))
    return replace(finished, outcome=outcome)


def _reuse_or_run(program: Program, attempt: RunningAttempt) -> Finished:
    if attempt.spec.name == LOOKUP:
        return look_up(attempt, partial(_work_of, program))
    work, caching = _work_of(program, attempt.run.assignment.stage), attempt.spec.caching
    if caching and caching.code:
        return run_cached(work, attempt, partial(_run, work, attempt))
    return _run(work, attempt)


def _work_of(program: Program, stage: int) -> Work:
    if stage >= len(program.stages):  # The master has added it, to give a table one schema.
        return TableWork()
    planned = program.stages[stage]
    return code_of(planned) if isinstance(planned, JobStage) else planned


@contextmanager
def _running(attempt: RunningAttempt) -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    assignment = attempt.run.assignment
    try:
        with (
            tracked_in(attempt.progress),
            attempt.progress.seeding.for_task(f"{assignment.spec.name} {assignment.number}"),
        ):
            yield
    finally:
        gc.set_threshold(*thresholds)
        attempt.progress.slot_values = {}  # They are closed when their job lets go of them.
        shutil.rmtree(attempt.progress.folder, ignore_errors=True)


def _run(work: Work, attempt: RunningAttempt) -> Finished:
    note_roots([work, *attempt.writers], attempt.progress.slot_values)
    if not attempt.spec.counted:
        work.run(attempt)
        return attempt.products.finished(sum(attempt.spec.shuffles))
    try:
        _run_folding_by_key_if_need_be(work, attempt)
        products = attempt.products
        if attempt.suspects:
            attempt.is_tainted |= os.path.isdir(
                attempt.progress.folder
            )  # A failed call may have written there.
            attempt.products = Products()
            try_suspects_again(attempt, work.rehearse)
    except EnoughFound:
        attempt.is_tainted = True
    if attempt.suspects and (attempt.is_tainted or not all(each.failed_twice for each in attempt.suspects)):
        return Finished(Outcome("bad-records", bad_records=tuple(attempt.suspects), advice=attempt.advice))
    attempt.skipped = sorted(attempt.skipped + attempt.suspects, key=attrgetter("position"))
    attempt.suspects = []
    finished = products.finished(sum(attempt.spec.shuffles))
    outcome = replace(
        finished.outcome,
        side_files=tuple(stage_side_files(attempt)),
        counters=attempt.counters(),
        records=products.record_counts(attempt.spec),
        bad_records=tuple(attempt.skipped),
    )
    return replace(finished, outcome=outcome)


def _run_folding_by_key_if_need_be(work: Work, attempt: RunningAttempt) -> None:
    """Run the work. If a built-in reducer fails and records may be skipped, run it again key by key.

    Such a reducer normally works on whole columns, where a single key cannot be left out.
    """
    checkpoint = Checkpoint(attempt) if is_skipping(attempt) else None
    try:
        work.run(attempt)
        return
    except Exception as error:
        if not (checkpoint and attempt.has_folded_columns and can_be_a_records_fault(error)):
            raise
    checkpoint.restore()
    attempt.counts, attempt.products, attempt.blamed, attempt.folds_by_key = {}, Products(), None, True
    attempt.skipped, attempt.suspects = [], []
    attempt.switch("user code")
    work.run(attempt)


def _failure(attempt: RunningAttempt, error: BaseException) -> Outcome:
    if isinstance(error, DamagedSegment) and error.segment.source >= 0:
        others = damaged(segment for given in attempt.run.inputs for segment in given.segments)
        return Outcome("damaged", str(error), damaged_sources=(error.segment.source, *others))
    if isinstance(error, MachineError):
        return Outcome("machine", str(error))
    if isinstance(error, JobFailed):
        return Outcome("user", str(error))
    text = attempt.explain(error)
    if isinstance(error, InputError):
        return Outcome("input", str(error), attempt.advice)
    if isinstance(error, ModuleNotFoundError):
        return Outcome("machine", f"{missing_module(error)}\n{text}")
    culprit = None
    with suppress(Exception):  # A custom reader's `position` must not hide the error itself.
        culprit = attempt.culprit() if can_be_a_records_fault(error) else None
    is_misuse = isinstance(error, ContractError) and not has_user_frames(error)
    # `map_split` runs on after the last record, and one written in C leaves no frame in a traceback.
    is_in_map_split = attempt.is_in_map_split and attempt.is_in_user_code
    if not (culprit or has_user_frames(error) or is_misuse or is_in_map_split or attempt.advice):
        return Outcome("bug", "".join(traceback.format_exception(error)), bad_records=tuple(attempt.suspects))
    if culprit and attempt.could_skip and not is_misuse and not is_skipping(attempt):
        text += "\nTo go on without such records: --skip-bad-records 10"
    return Outcome("user", text, attempt.advice, is_misuse, culprit, tuple(attempt.suspects))


def missing_module(error: ModuleNotFoundError) -> str:
    return (
        f"cannot import {error.name}: install its package on every worker, or ship your own module "
        "with --include"
    )
