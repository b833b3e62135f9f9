"""One attempt of a job that has a cache: reuse the task's entry, or run the task and save one."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from asyncmr.storage.cache import CacheFolder, DamagedEntry
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.caching import restoring
from asyncmr.task.caching.entries import CacheEntry, read_entry
from asyncmr.task.caching.saving import save
from asyncmr.task.caching.shapes import StageSinks, TaskShape, digest_of_content, shape_of
from asyncmr.task.observing import Checker, describe, observing
from asyncmr.task.products import Products
from asyncmr.task.program import Work
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.execution import EdgeInput, Finished, RunAttempt
from asyncmr.wire.fingerprints import Observation

_DAMAGED = "damaged or missing in the cache"


def run_cached(work: Work, attempt: RunningAttempt, run_work: Callable[[], Finished]) -> Finished:
    run, assignment = attempt.run, attempt.run.assignment
    assert run.settings.cache is not None
    cache, sinks, why = CacheFolder(run.settings.cache.path), StageSinks(work), ""
    if assignment.entry:
        return _restore_alone(attempt, cache, sinks, *assignment.entry)
    contents = list(map(_digest_of_input, run.inputs))
    shape = shape_of(attempt.spec, sinks, assignment.number, assignment.identity, contents)
    try:
        if run.settings.cache.reads and (entry := read_entry(cache, shape.key)):
            why = why_invalid(entry, shape, run, Checker(run))
            if not why and restoring.can_take_shape(entry, shape):
                return _reuse(attempt, cache, entry, shape)
    except DamagedEntry:
        why = _DAMAGED
        attempt.products, attempt.counts = Products(), {}
    with observing(run) as reads:
        finished = run_work()
    if finished.outcome.verdict == "done" and attempt.products.is_repeatable:
        if (observations := reads.observations()) is None:
            why = "it reads too much to keep track of, or something that changes"
        else:
            finished = _saved(attempt, shape, finished, observations)
    return replace(finished, outcome=replace(finished.outcome, why_not_reused=why))


def why_invalid(entry: CacheEntry, shape: TaskShape, run: RunAttempt, checker: Checker) -> str:
    """Empty if running the task now would give what the entry holds."""
    if len(entry.outcome.bad_records) > run.settings.skip_bad_records:
        return "--skip-bad-records changed"
    changed = checker.first_changed(entry.observations, shape.number, shape.spec.reducers)
    return f"{describe(changed)} changed" if changed else ""


def _digest_of_input(given: EdgeInput) -> str:
    return digest_of_content(given.summaries or [segment.checksum for segment in given.segments])


def _reuse(attempt: RunningAttempt, cache: CacheFolder, entry: CacheEntry, shape: TaskShape) -> Finished:
    finished = restoring.restore(attempt, cache, entry, shape)
    cache.note_use(shape.key)
    if entry.divisions == shape.divisions:
        return finished
    # In its new shape, so that the next run's lookup can follow it to the later stages.
    return _saved(attempt, shape, finished, entry.observations)


def _saved(
    attempt: RunningAttempt, shape: TaskShape, finished: Finished, observations: Sequence[Observation]
) -> Finished:
    """A cache that cannot be written, because it is full, say, does not fail the job."""
    try:
        with attempt.doing("writing"):
            save(attempt.run, shape, finished, observations)
    except (OSError, DamagedEntry) as error:
        cause = error.__cause__ if isinstance(error, DamagedEntry) else error
        why = getattr(cause, "strerror", None) or str(cause or "its own files have changed")
        return replace(finished, outcome=replace(finished.outcome, why_not_kept=why))
    return finished


def _restore_alone(
    attempt: RunningAttempt, cache: CacheFolder, sinks: StageSinks, key: str, entry_id: str
) -> Finished:
    """The lookup has found this very entry valid, and of the right shape."""
    try:
        if (entry := read_entry(cache, key)) and entry.id == entry_id:
            number = attempt.run.assignment.number
            shape = TaskShape(attempt.spec, sinks, number, key, entry.divisions)
            return restoring.restore(attempt, cache, entry, shape)
    except DamagedEntry:
        pass
    return Finished(Outcome("withdrawn", f"Its entry is {_DAMAGED}", why_not_reused=_DAMAGED))
