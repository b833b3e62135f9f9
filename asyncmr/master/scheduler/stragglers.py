"""Near the end of a phase: the attempts that a free slot elsewhere should duplicate, or take over."""

from collections.abc import Iterator
from statistics import median

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.tasks import Attempt, TaskSet

# An attempt is slow once it has taken this many times what its peers took for as many bytes...
_SLOW_FACTOR = 2.0
# ...and long enough that start-up costs and a busy machine do not explain it.
_MIN_SECONDS = 3.0
_QUEUED_SECONDS = 1.0


def slow_attempts(job: ScheduledJob, now: float, heartbeat_seconds: float) -> Iterator[Attempt]:
    """Attempts that a fresh one would probably overtake."""
    tasks = job.maps if job.needs_maps and not job.maps.complete else job.reduces
    if not job.settings.backups or tasks.idle or not tasks.recent:
        return
    usual_seconds = median(outcome.seconds for outcome in tasks.recent)
    usual_fetching = median(outcome.stage_seconds.get("fetching", 0.0) for outcome in tasks.recent)
    usual_bytes = max(1.0, median(outcome.input_bytes for outcome in tasks.recent))
    for attempt in tasks.running.values():
        progress = attempt.progress
        is_fresh = now - attempt.progress_at < max(_MIN_SECONDS, 2 * heartbeat_seconds)
        if len(attempt.task.running) > 1 or (progress and progress.stage == "queued" and is_fresh):
            continue
        scale = max(1.0, _input_bytes(job, tasks, attempt) / usual_bytes)
        # An attempt in a slot is compared with its peers' time in theirs; a fresh one must fetch as well.
        afresh = scale * (usual_fetching + usual_seconds)
        expected = scale * usual_seconds if progress and progress.stage == "running" else afresh
        since = attempt.stage_since if tasks is job.maps else max(attempt.stage_since, job.maps_complete_at)
        elapsed, fraction = now - since, progress.fraction if progress else 0.0
        if elapsed < max(_MIN_SECONDS, _SLOW_FACTOR * expected):
            continue
        # By its recent pace, since one that has taken all its input may still be stuck on the last of it.
        rate = fraction / elapsed if not progress or progress.recent_rate is None else progress.recent_rate
        if not is_fresh or not rate or 1 - fraction > afresh * rate:
            yield attempt


def queued_attempts(job: ScheduledJob, now: float) -> Iterator[Attempt]:
    """Attempts that have everything but a slot, and have waited for one."""
    if not job.maps.complete or job.reduces.idle:
        return
    for attempt in reversed(job.reduces.running.values()):
        progress = attempt.progress
        queued = progress and progress.stage == "queued" and len(attempt.task.running) == 1
        if queued and attempt.progress_at - attempt.stage_since >= _QUEUED_SECONDS:
            yield attempt


def _input_bytes(job: ScheduledJob, tasks: TaskSet, attempt: Attempt) -> int:
    if tasks is job.maps:
        return job.spec.maps[attempt.task.number].size_bytes
    return attempt.progress.input_bytes if attempt.progress else 0
