"""How much of the jobs that have ended stays as history."""

from collections.abc import Container, Iterable, Iterator

from asyncmr.master.scheduler.job import ScheduledJob

KEPT_JOBS = 200
KEPT_ATTEMPTS = 300_000
# A driver that still runs may come back to its earlier steps.
_LIVE_CLIENT_FACTOR = 10


def expired(jobs: Iterable[ScheduledJob], clients: Container[str]) -> Iterator[ScheduledJob]:
    """The jobs to forget: the oldest first, but those of clients that are still connected after all others.

    The newest is always kept, since its client has yet to hear how it ended.
    """
    ended = sorted((job for job in jobs if job.ended), key=lambda job: job.ended_at)
    count, attempts = len(ended), sum(len(job.history) for job in ended)
    for job in sorted(ended[:-1], key=lambda job: job.spec.client in clients):
        limit = KEPT_JOBS * (_LIVE_CLIENT_FACTOR if job.spec.client in clients else 1)
        if attempts <= KEPT_ATTEMPTS and count <= limit:
            return
        count, attempts = count - 1, attempts - len(job.history)
        yield job
