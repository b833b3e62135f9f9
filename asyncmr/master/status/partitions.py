"""How the shuffled data is spread over the reducers."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status.statistics import Statistics

_BARS = 100
# Below both of these, an uneven partition costs nobody any time.
_NOTABLE_BYTES, _NOTABLE_SECONDS = 2**20, 1.0


@dataclass(frozen=True, slots=True)
class Skew:
    """`share` is of the bytes or of the records, as `of` says. `key` has most of the partition's records."""

    partition: int
    share: float
    of: str
    key: str | None


def partition_sizes(job: ScheduledJob, statistics: Statistics) -> list[int]:
    """A reducer knows its size once it has fetched, so skew shows while it still runs."""
    sizes = statistics.partition_bytes[:]
    for attempt in job.reduces.running.values():
        if attempt.progress and attempt.progress.input_bytes:
            sizes[attempt.task.number] = attempt.progress.input_bytes
    return sizes


def find_skew(job: ScheduledJob, statistics: Statistics, now: float) -> Skew | None:
    count, sizes, reduces = job.spec.reducers, partition_sizes(job, statistics), statistics.phases["reduce"]
    if count < 2:
        return None
    # Repeated keys are stored once, so a partition can be heavy in records and light in bytes.
    measures = [("data", sizes, max(statistics.phases["map"].output_bytes, sum(sizes)))]
    measures += [("records", statistics.partition_rows, reduces.input_rows)] * job.reduces.complete
    for of, amounts, total in measures:
        number = amounts.index(max(amounts))
        share, task = amounts[number] / (total or 1), job.reduces.tasks[number]
        outcome = task.winner.outcome if task.winner else None
        seconds = (
            outcome.seconds if outcome else max((now - it.stage_since for it in task.running), default=0)
        )
        is_notable = sizes[number] >= _NOTABLE_BYTES or seconds >= _NOTABLE_SECONDS
        if is_notable and share >= min(0.8, (2 if count <= 8 else 3) / count):
            hot = (key for key, rows in outcome.hot_keys if 2 * rows > outcome.input_rows) if outcome else ()
            return Skew(number, share, of, next(iter(hot), None))
    return None


def partitions_document(job: ScheduledJob, statistics: Statistics, now: float) -> dict[str, Any]:
    """With many partitions, each entry of `bytes` is the largest of `per_entry` neighbours."""
    sizes, skew = partition_sizes(job, statistics), find_skew(job, statistics, now)
    step = max(1, ceil(len(sizes) / _BARS))
    return {
        "count": len(sizes),
        "per_entry": step,
        "bytes": [max(sizes[first : first + step]) for first in range(0, len(sizes), step)],
        "skewed": skew.partition if skew else None,
    }
