"""The records that go into a stage and come out of it, and those that its filters drop.

Each figure is a sum over finished tasks, and counts a task once, however many attempts it took.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from msgspec.structs import asdict

from asyncmr.master.scheduler.stage import Stage
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.stages import Edge, FilterLabel, StageSpec


class RecordTotals:
    """The sums of one stage's `RecordCounts`. `unknown` counts the results that have none."""

    def __init__(self, spec: StageSpec) -> None:
        self.results = self.unknown = self.read = self.written = self.combined = 0
        self.shuffled = [0] * len(spec.shuffles)
        self.true, self.false = [0] * len(spec.filters), [0] * len(spec.filters)

    def add(self, outcome: Outcome, sign: int) -> None:
        self.results += sign
        if (counts := outcome.records) is None:
            self.unknown += sign
            return
        self.read += sign * int(outcome.counters.get("map_input_records", 0))
        self.written += sign * int(outcome.counters.get("output_records", 0))
        self.combined += sign * counts.combined
        for number, rows in enumerate(counts.shuffled[: len(self.shuffled)]):
            self.shuffled[number] += sign * rows
        for number, (true, false) in enumerate(counts.answers[: len(self.true)]):
            self.true[number] += sign * true
            self.false[number] += sign * false


type TotalsOf = Callable[[Stage], RecordTotals]


def records_document(stages: Sequence[tuple[Stage, TotalsOf]]) -> dict[str, Any]:
    """The sums over stages that have the same operators, each with the totals of its own job.

    `records_out` is counted before combining, and `combined_to` after.
    """
    begun = [(stage, totals_of) for stage, totals_of in stages if totals_of(stage).results]
    totals = [totals_of(stage) for stage, totals_of in begun]
    involved = (totals_of(each) for stage, totals_of in begun for each in (stage, *_senders(stage)))
    if not begun or any(each.unknown for each in involved):
        return {"records_in": None, "records_out": None, "combined_to": None, "filters": []}
    left, combined = sum(_records_out(*each) for each in begun), sum(each.combined for each in totals)
    return {
        "records_in": sum(_records_in(*each) for each in begun),
        "records_out": left + combined,
        "combined_to": left if combined else None,
        "filters": [
            _filter_document(label, number, totals) for number, label in enumerate(begun[0][0].spec.filters)
        ],
    }


def _filter_document(label: FilterLabel, number: int, totals: Sequence[RecordTotals]) -> dict[str, Any]:
    true, false = sum(each.true[number] for each in totals), sum(each.false[number] for each in totals)
    return asdict(label) | {"true": true, "false": false, "account": label.account(true, false)}


def _senders(stage: Stage) -> list[Stage]:
    return [source for source in stage.sources if stage in source.readers]


def _records_in(stage: Stage, totals_of: TotalsOf) -> int:
    """What it has read from files, and all that was sent to it. What is broadcast counts once."""
    edges = ((source, edge) for source in set(_senders(stage)) for edge in source.readers[stage])
    return totals_of(stage).read + sum(_rows_over(edge, source, totals_of) for source, edge in edges)


def _records_out(stage: Stage, totals_of: TotalsOf) -> int:
    """After combining, and without the keys that it has sent to a sample."""
    sampled = {edge for reader, edges in stage.readers.items() if not reader.spec.counted for edge in edges}
    totals = totals_of(stage)
    return totals.written + sum(totals.shuffled) - sum(_rows_over(edge, stage, totals_of) for edge in sampled)


def _rows_over(edge: Edge, source: Stage, totals_of: TotalsOf) -> int:
    shuffles = zip(accumulate(source.spec.shuffles, initial=0), totals_of(source).shuffled, strict=False)
    return sum(rows for first_partition, rows in shuffles if first_partition == edge.first_partition)
