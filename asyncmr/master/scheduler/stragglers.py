"""Near the end of a stage: the attempts that a free slot elsewhere should duplicate, or take over."""

from collections.abc import Iterator
from statistics import median

from asyncmr.master.scheduler.stage import Attempt, Stage

# An attempt is slow once it has taken this many times what its peers took for as many bytes...
_SLOW_FACTOR = 2.0
# ...and long enough that start-up costs and a busy machine do not explain it.
_MIN_SECONDS = 3.0
# An attempt that has waited this long for a slot on its worker may be moved to another.
_QUEUED_SECONDS = 1.0


def slow_attempts(stage: Stage, now: float, heartbeat_seconds: float) -> Iterator[Attempt]:
    """Attempts that a fresh one would probably overtake."""
    waits_for_sources = stage.fetching and stage.supply != "all"
    if stage.idle or not stage.recent or not stage.should_run or waits_for_sources:
        return
    usual_seconds = median(outcome.seconds for outcome in stage.recent)
    usual_fetching = median(outcome.activity_seconds.get("fetching", 0.0) for outcome in stage.recent)
    usual_bytes = max(1.0, median(outcome.input_bytes for outcome in stage.recent))
    for attempt in stage.running.values():
        status = attempt.status
        is_fresh = now - attempt.status_at < max(_MIN_SECONDS, 2 * heartbeat_seconds)
        if len(attempt.task.running) > 1 or (status and status.state == "queued" and is_fresh):
            continue
        scale = max(1.0, _input_bytes(attempt) / usual_bytes)
        # An attempt in a slot is compared with its peers' time in theirs; a fresh one must fetch as well.
        afresh = scale * (usual_fetching + usual_seconds)
        expected = scale * usual_seconds if status and status.state == "running" else afresh
        elapsed, fraction = (
            now - max(attempt.state_since, stage.supplied_at),
            status.fraction if status else 0.0,
        )
        if elapsed < max(_MIN_SECONDS, _SLOW_FACTOR * expected):
            continue
        # The recent pace counts: an attempt that has read all its input may be stuck on the last record.
        rate = fraction / elapsed if not status or status.recent_rate is None else status.recent_rate
        if not is_fresh or not rate or 1 - fraction > afresh * rate:
            yield attempt


def queued_attempts(stage: Stage) -> Iterator[Attempt]:
    """Attempts that have all their input, and have been waiting for a slot on their worker."""
    if not stage.spec.reads_partitions or stage.supply != "all" or stage.idle:
        return
    for attempt in reversed(stage.running.values()):
        status = attempt.status
        queued = status and status.state == "queued" and len(attempt.task.running) == 1
        if queued and attempt.status_at - attempt.state_since >= _QUEUED_SECONDS:
            yield attempt


def _input_bytes(attempt: Attempt) -> int:
    from_files = attempt.task.input.size_bytes if attempt.task.input else 0
    return from_files + (attempt.status.input_bytes if attempt.status else 0)
