"""How the shuffled data is spread over the reducers."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Stage, Task
from asyncmr.master.status.attempts import is_in_slot
from asyncmr.master.status.hot_keys import HotKey, hot_keys_of
from asyncmr.master.status.statistics import Statistics

_BARS = 100
# Below both of these, an uneven partition costs nobody any time.
_NOTABLE_BYTES, _NOTABLE_SECONDS = 2**20, 1.0


@dataclass(frozen=True, slots=True)
class Skew:
    """A partition that is far larger than the others of its stage, or a key that has most of its records.

    The partition has this `share` of the stage's "data" or "records", as `of` says, and `key` has most of its
    records, if any does. If `of` is "key", the share is that key's of the stage's records.
    """

    stage: Stage
    partition: int
    share: float
    of: Literal["data", "records", "key"]
    key: HotKey | None


def partition_sizes(stage: Stage, statistics: Statistics) -> list[int]:
    """A reducer knows its size once it has fetched, so skew shows while it still runs."""
    sizes = statistics.of(stage).partition_bytes[:]
    for attempt in stage.running.values():
        if attempt.status and attempt.status.input_bytes:
            sizes[attempt.task.number] = attempt.status.input_bytes
    return sizes


def find_skew(job: ScheduledJob, statistics: Statistics, now: float) -> Skew | None:
    """In the first stage that has any."""
    stages = (
        stage for stage in job.stages if stage.spec.reads_partitions and (stage.running or stage.standing)
    )
    return next(filter(None, (_skew_in(stage, statistics, now) for stage in stages)), None)


def _skew_in(stage: Stage, statistics: Statistics, now: float) -> Skew | None:
    hot_keys, count = hot_keys_of(stage, statistics), len(stage.tasks)
    heavy_share = (2 if count <= 8 else 3) / count
    sizes = partition_sizes(stage, statistics)
    for of, number, share in _largest_partitions(stage, sizes, statistics) if count > 1 else ():
        task = stage.tasks[number]
        is_large = sizes[number] >= _NOTABLE_BYTES and not (task.result and task.result.reused)
        if share >= min(0.8, heavy_share) and (is_large or _is_slow(task, now)):
            rows = task.result.input_rows if task.result else None
            dominant = (
                hot
                for hot in hot_keys
                if hot.partition == number
                # Until its reducer ends, the partition's other keys are taken to have an even share.
                and (2 * hot.records > rows if rows else hot.share > (1 - hot.share) / count)
            )
            return Skew(stage, number, share, of, next(dominant, None))
    for hot in hot_keys[:1]:
        if hot.share >= min(0.5, heavy_share) and _is_slow(stage.tasks[hot.partition], now):
            return Skew(stage, hot.partition, hot.share, "key", hot)
    return None


def _largest_partitions(
    stage: Stage, sizes: list[int], statistics: Statistics
) -> Iterator[tuple[Literal["data", "records"], int, float]]:
    """By each measure whose total is known: the largest partition, and its share."""
    # An earlier stage's shuffled bytes all come here only if no other stage reads from it.
    sent_bytes = sum(
        statistics.of(each).shuffle_bytes for each in set(stage.sources) if len(each.readers) == 1
    )
    if sent_bytes or stage.complete:
        yield "data", sizes.index(max(sizes)), max(sizes) / max(1, sent_bytes, sum(sizes))
    # Repeated keys are stored once, so a partition can be heavy in records and light in bytes.
    if stage.complete:
        rows = statistics.of(stage).partition_rows
        yield "records", rows.index(max(rows)), max(rows) / max(1, sum(rows))


def _is_slow(task: Task, now: float) -> bool:
    if task.result:
        return task.result.seconds >= _NOTABLE_SECONDS and not task.result.reused
    return any(is_in_slot(each) and now - each.state_since >= _NOTABLE_SECONDS for each in task.running)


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
