"""The keys with the most records. The tasks that send them estimate that, and a reducer that ends knows."""

from dataclasses import dataclass

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Stage
from asyncmr.master.status.statistics import Statistics

_LISTED = 10


@dataclass(frozen=True, slots=True)
class HotKey:
    """`phase` and `partition` name the task that gets it. `share` is of the records sent to that stage."""

    key: str
    records: int
    phase: str
    partition: int
    share: float
    estimated: bool


def hottest_keys(job: ScheduledJob, statistics: Statistics) -> list[HotKey]:
    found = (hot for stage in job.stages if stage.spec.edges for hot in hot_keys_of(stage, statistics))
    return sorted(found, key=lambda hot: -hot.records)[:_LISTED]


def hot_keys_of(stage: Stage, statistics: Statistics) -> list[HotKey]:
    """The hottest first. Until all reducers have ended, keys with a small share are left out.

    A sample cannot rank those, and the ones of the reducers that have ended need not be the hottest.
    """
    totals, sent_rows = statistics.of(stage), 0
    estimates: dict[tuple[int, str], int] = {}
    for edge, source in zip(stage.spec.edges, stage.sources, strict=True):
        if edge.kind == "partition":
            sent = statistics.of(source)
            sent_rows += sent.sent_rows[edge.first_partition]
            for (first_partition, number, key), rows in sent.sent_key_rows.items():
                if first_partition == edge.first_partition and number < len(stage.tasks):
                    estimates[number, key] = estimates.get((number, key), 0) + rows
    rows_by_key = {
        (number, key): rows for (number, key), rows in estimates.items() if not totals.counted[number]
    }
    rows_by_key |= totals.key_rows
    if stage.stands:
        all_rows, least_rows = totals.input_rows, 0.0
    else:
        least_share = max(0.005, min(0.04, 0.5 / len(stage.tasks)))
        all_rows, least_rows = sent_rows, least_share * sent_rows or float("inf")
    return [
        HotKey(key, rows, stage.name, number, min(1.0, rows / all_rows), (number, key) not in totals.key_rows)
        for (number, key), rows in sorted(rows_by_key.items(), key=lambda item: -item[1])
        if rows >= least_rows and all_rows
    ]
