"""How a dataset's operators bring the records of each key together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from asyncmr.plan.building import Flow, PlanBuilder, Point
from asyncmr.plan.graph import FromShuffle
from asyncmr.task.operators.keying import KeyBy
from asyncmr.task.program import Operator, Source
from asyncmr.task.selectors import Selector
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sources.shuffled import ShuffleSource

ONE_RECORD_BYTES = 1024
"""The guess at the size of an aggregate of all records."""


def _in_hash_order(edges: int) -> Source:
    return ShuffleSource(edges=edges, in_hash_order=True)


def _numbered(sink: ShuffleSink, shuffle: int) -> ShuffleSink:
    return replace(sink, shuffle=shuffle)


def key_text(key: Selector | None) -> str:
    return str(key) or "the record"


def shuffle_by_key(
    builder: PlanBuilder,
    sides: Sequence[tuple[Flow, KeyBy]],
    sink: ShuffleSink | None = None,
    source: Callable[[int], Source] = _in_hash_order,
    preparing: Operator | None = None,
) -> Point:
    """The root of a new stage, whose tasks get the keys of all the sides in hash order.

    A key's values come side by side, each in its dataset's order. `sink` says how they are combined.
    `source` is given the number of edges: one for each point of each side, in that order. `preparing`
    is applied to the pairs first.
    """
    model = sink or ShuffleSink()
    is_combined, has_one_key = model.combiner is not None, all(each.key is None for _, each in sides)
    stage = builder.stage(
        source(sum(len(flow.points) for flow, _ in sides)),
        FromShuffle(1, size_bytes=ONE_RECORD_BYTES) if has_one_key else FromShuffle(shrinks=is_combined),
        "all that was sent" if has_one_key else "group by key",
    )
    for flow, keying in sides:
        label = "send to one task" if has_one_key else f"shuffle by {key_text(keying.key)}"
        if is_combined:
            label = f"combine first, then {label}"
        pairs, model = builder.apply(flow, keying, ""), replace(model, origin=keying.origin)
        for point in (builder.apply(pairs, preparing, "") if preparing else pairs).points:
            builder.connect(point, partial(_numbered, model), stage, label)
    return stage.root
