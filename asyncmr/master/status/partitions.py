"""How the shuffled data is spread over the reducers."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Stage
from asyncmr.master.status.statistics import Statistics

_BARS = 100
# Below both of these, an uneven partition costs nobody any time.
_NOTABLE_BYTES, _NOTABLE_SECONDS = 2**20, 1.0


@dataclass(frozen=True, slots=True)
class Skew:
    """A partition that is far larger than the others of its stage.

    It has this `share` of the stage's "data" or "records", as `of` says. `key` is a key that has most of the
    partition's records, if there is one.
    """

    stage: Stage
    partition: int
    share: float
    of: str
    key: str | None


def partition_sizes(stage: Stage, statistics: Statistics) -> list[int]:
    """A reducer knows its size once it has fetched, so skew shows while it still runs."""
    sizes = statistics.of(stage).partition_bytes[:]
    for attempt in stage.running.values():
        if attempt.status and attempt.status.input_bytes:
            sizes[attempt.task.number] = attempt.status.input_bytes
    return sizes


def find_skew(job: ScheduledJob, statistics: Statistics, now: float) -> Skew | None:
    """In the first stage that has any."""
    stages = (stage for stage in job.stages if stage.spec.reads_partitions and len(stage.tasks) > 1)
    return next(filter(None, (_skew_in(stage, statistics, now) for stage in stages)), None)


def _skew_in(stage: Stage, statistics: Statistics, now: float) -> Skew | None:
    count, sizes, totals = len(stage.tasks), partition_sizes(stage, statistics), statistics.of(stage)
    # An earlier stage's shuffled bytes all come here only if no other stage reads from it.
    sent_bytes = sum(
        statistics.of(each).shuffle_bytes for each in set(stage.sources) if len(each.readers) == 1
    )
    measures = [("data", sizes, max(sent_bytes, sum(sizes)))] if sent_bytes or stage.complete else []
    # Repeated keys are stored once, so a partition can be heavy in records and light in bytes.
    if stage.complete:
        measures.append(("records", totals.partition_rows, totals.input_rows))
    for of, amounts, total in measures:
        number = amounts.index(max(amounts))
        share, task = amounts[number] / (total or 1), stage.tasks[number]
        outcome = task.winner.outcome if task.winner else None
        seconds = (
            outcome.seconds if outcome else max((now - it.state_since for it in task.running), default=0)
        )
        is_notable = sizes[number] >= _NOTABLE_BYTES or seconds >= _NOTABLE_SECONDS
        if is_notable and share >= min(0.8, (2 if count <= 8 else 3) / count):
            hot = (key for key, rows in outcome.hot_keys if 2 * rows > outcome.input_rows) if outcome else ()
            return Skew(stage, number, share, of, next(iter(hot), None))
    return None


def partitions_document(job: ScheduledJob, statistics: Statistics, now: float) -> dict[str, Any]:
    """Of the stage that is skewed, or else of the one that has read the most.

    With many partitions, each entry of `bytes` is the largest of `per_entry` neighbours.
    """
    skew, reducing = (
        find_skew(job, statistics, now),
        [each for each in job.stages if each.spec.reads_partitions],
    )
    stage = (
        skew.stage if skew else max(reducing, key=lambda each: statistics.of(each).input_bytes, default=None)
    )
    sizes = partition_sizes(stage, statistics) if stage else []
    step = max(1, ceil(len(sizes) / _BARS))
    return {
        "phase": stage.name if stage else None,
        "count": len(sizes),
        "per_entry": step,
        "bytes": [max(sizes[first : first + step]) for first in range(0, len(sizes), step)],
        "skewed": skew.partition if skew else None,
    }
