"""How much of the runs that have ended stays as history, and how many steps of a long run."""

from collections.abc import Collection, Container, Iterator

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.runs import KnownRun

KEPT_RUNS = 200
KEPT_STEPS_OF_A_RUN = 1000
KEPT_STEPS = 10_000
KEPT_ATTEMPTS = 300_000
# A client that is still connected may have yet to hear how its runs ended.
_LIVE_CLIENT_FACTOR = 10


def expired(
    runs: Collection[KnownRun], newest: KnownRun, clients: Container[str]
) -> Iterator[KnownRun | ScheduledJob]:
    """The runs and steps to forget, now that `newest` or one of its steps has ended.

    Whole runs go first, from the oldest, but those of connected clients after all others. Then go the oldest
    steps of the runs that are left. `newest` and the step that ended last are always kept, since their
    client has yet to hear how they ended.
    """
    if (excess := len(newest.steps) - len(newest.active) - KEPT_STEPS_OF_A_RUN) > 0:
        yield from _ended_steps([newest])[:excess]
    steps = [job for run in runs for job in run.steps.values() if job.id not in run.active]
    step_count, attempts = len(steps), sum(len(job.history) for job in steps)
    ended = [run for run in runs if run.ended and not run.active]
    run_count = len(ended)

    def is_too_much() -> bool:
        return step_count > KEPT_STEPS or attempts > KEPT_ATTEMPTS

    for run in sorted(ended, key=lambda run: (run.record.client in clients, run.record.ended_at)):
        limit = KEPT_RUNS * (_LIVE_CLIENT_FACTOR if run.record.client in clients else 1)
        if run_count <= limit and not is_too_much():
            return
        if run is not newest:
            run_count, step_count = run_count - 1, step_count - len(run.steps)
            attempts -= sum(len(job.history) for job in run.steps.values())
            yield run
    for job in _ended_steps(runs)[:-1] if is_too_much() else ():
        if is_too_much():
            step_count, attempts = step_count - 1, attempts - len(job.history)
            yield job


def _ended_steps(runs: Collection[KnownRun]) -> list[ScheduledJob]:
    steps = (job for run in runs for job in run.steps.values() if job.ended)
    return sorted(steps, key=lambda job: job.ended_at)
