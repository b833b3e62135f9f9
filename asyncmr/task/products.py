"""What an attempt has read and made so far. Its source and its sinks fill this in."""

from array import array
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from xxhash import xxh3_64_intdigest

from asyncmr.task.tally import Tally
from asyncmr.wire.attempts import Outcome, RecordCounts, Sent, Written
from asyncmr.wire.execution import Finished
from asyncmr.wire.messages import pack
from asyncmr.wire.stages import StageSpec

_HEAVY_PARTITIONS = 8


@dataclass(slots=True)
class Answers:
    """How often the stage's filter numbered `number` was `asked`, and answered as `wanted`."""

    number: int
    wanted: bool
    asked: Tally = field(default_factory=Tally)
    hits: Tally = field(default_factory=Tally)


@dataclass(slots=True)
class Products:
    """`segments` has four numbers for each segment of shuffle files: partition, offset, length, checksum.

    Each sink may leave a summary, under the number of its shuffle. A result that may hold a passing fault is
    not `is_repeatable`, and no cache keeps it.
    """

    input_bytes: int = 0
    input_rows: int = 0
    sorted_runs: int = 0
    hot_keys: list[tuple[str, int]] = field(default_factory=list)
    sent: list[Sent] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)
    segments: array[int] = field(default_factory=lambda: array("Q"))
    summaries: dict[int, bytes] = field(default_factory=dict)
    is_repeatable: bool = True
    rows_by_partition: Counter[int] = field(default_factory=Counter)
    rows_combined: int = 0
    answers: list[Answers] = field(default_factory=list)

    def record_counts(self, spec: StageSpec) -> RecordCounts:
        shuffled, ends = [0] * len(spec.shuffles), list(accumulate(spec.shuffles))
        for partition, rows in self.rows_by_partition.items():
            shuffled[bisect_right(ends, partition)] += rows
        answers = [Counter[bool]() for _ in spec.filters]
        for each in self.answers:
            hits = each.hits.count
            answers[each.number].update({each.wanted: hits, not each.wanted: each.asked.count - hits})
        pairs = tuple((each[True], each[False]) for each in answers)
        return RecordCounts(tuple(shuffled), self.rows_combined, pairs)

    def finished(self, partitions: int) -> Finished:
        table = np.array(self.segments, np.uint64).reshape(-1, 4)
        table = table[np.argsort(table[:, 0], kind="stable")]
        sizes = np.bincount(table[:, 0].astype(np.int64), table[:, 2], max(1, partitions))
        largest = np.argsort(-sizes, kind="stable")[:_HEAVY_PARTITIONS]
        summary = pack(sorted(self.summaries.items())) if self.summaries else b""
        left_for_others = table[:, [0, 3]].tobytes() + summary
        outcome = Outcome(
            "done",
            written=tuple(self.written),
            summary=summary,
            digest=xxh3_64_intdigest(left_for_others) if left_for_others else 0,
            input_bytes=self.input_bytes,
            shuffle_bytes=int(sizes.sum()),
            input_rows=self.input_rows,
            hot_keys=tuple(self.hot_keys),
            sent=tuple(self.sent),
            heavy_partitions=tuple(largest[sizes[largest] > 1.1 * sizes.mean()].tolist()),
            sorted_runs=self.sorted_runs,
        )
        return Finished(outcome, table.tobytes())
