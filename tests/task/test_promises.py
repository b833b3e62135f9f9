"""Whole jobs against plain Python, over key and value types, M, R and tiny budgets."""

import math
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asyncmr as mr
from tests.oracle import AWKWARD, exactly, grouped, key_kinds, rank, runs_of

layouts = st.fixed_dictionaries(
    {
        "maps": st.integers(1, 5),
        "reducers": st.integers(1, 4),
        "memory": st.sampled_from(["1KB", "20KB", "8MB"]),
    }
)
whole_jobs = settings(max_examples=40)


def listed(key, values):
    yield key, list(values)


def by_key(records):
    return sorted(records, key=lambda record: rank(record[0]))


@whole_jobs
@given(runs_of(), layouts)
def test_groups_are_the_sequential_ones_in_any_layout(pairs, layout):
    output = mr.testing.run(mr.Job(reduce=listed), pairs, **layout)
    assert exactly(by_key(output)) == exactly(grouped(pairs))
    assert output.counters["map_output_records"] == len(pairs)
    assert output.counters["reduce_input_groups"] == output.counters["output_records"] == len(output)


@whole_jobs
@given(runs_of(), layouts)
def test_ranges_make_one_stably_sorted_sequence(pairs, layout):
    output = mr.testing.run(mr.Job(reduce=mr.values, partition=mr.by_range), pairs, **layout)
    assert exactly(output) == exactly([value for _, values in grouped(pairs) for value in values])


@whole_jobs
@given(runs_of(), layouts)
def test_a_combiner_sees_values_in_input_order(pairs, layout):
    def joined(key, lists):
        yield key, [value for values in lists for value in values]

    job = mr.Job(map=lambda pair: [(pair[0], [pair[1]])], combine=joined, reduce=joined)
    assert exactly(by_key(mr.testing.run(job, pairs, **layout))) == exactly(grouped(pairs))


@whole_jobs
@given(runs_of(values=key_kinds), layouts, st.booleans())
def test_values_arrive_sorted_when_asked(pairs, layout, by_function):
    job = mr.Job(reduce=listed, sort_values=(lambda value: (value,)) if by_function else True)
    expected = [(key, sorted(values, key=rank)) for key, values in grouped(pairs)]
    assert exactly(by_key(mr.testing.run(job, pairs, **layout))) == exactly(expected)


_exact_numbers = [
    st.integers(-9, 9),
    st.integers(2**62, 2**63 - 1),
    st.integers(-(2**70), 2**70),
    st.booleans(),
]
_ordered = [*_exact_numbers, st.floats(allow_nan=False), st.sampled_from([0.0, -0.0, 0, 1.0, 1, True])]
few_keys = st.sampled_from([st.sampled_from("ab"), st.sampled_from([1, 1.0, True, 2, None])])


@settings(max_examples=100)
@given(st.data(), st.sampled_from(["sum", "min", "max", "count"]), layouts)
def test_built_in_reducers_give_what_python_does(data, name, layout):
    kinds = {"sum": _exact_numbers, "count": [st.none(), st.text()]}.get(name, _ordered)
    pairs = data.draw(runs_of(few_keys, st.sampled_from(kinds)))
    python = {"sum": sum, "min": min, "max": max, "count": len}[name]
    output = mr.testing.run(mr.Job(reduce=getattr(mr, name)), pairs, **layout)
    assert exactly(by_key(output)) == exactly([(key, python(values)) for key, values in grouped(pairs)])


@pytest.mark.parametrize("layout", [{"maps": 1}, {"maps": 3, "memory": "1KB"}])
def test_built_in_reducers_take_any_type_that_python_can_fold(layout):
    pairs = [
        ("text", "b"),
        ("tuple", (2, "x")),
        ("text", "a"),
        ("tuple", (1, "y")),
        ("float", 0.5),
        ("float", 2),
    ]
    assert mr.testing.run(mr.Job(reduce=mr.min), pairs, **layout) == [
        ("float", 0.5),
        ("text", "a"),
        ("tuple", (1, "y")),
    ]
    sums = [("list", [1]), ("list", [2]), ("mixed", 1), ("mixed", 0.5), ("nan", math.nan), ("nan", 1.0)]
    output = mr.testing.run(mr.Job(reduce=mr.sum), sums, **layout)
    assert exactly(output) == exactly([("list", [1, 2]), ("mixed", 1.5), ("nan", math.nan)])


def test_summing_text_is_an_error_and_not_a_concatenation():
    with pytest.raises(mr.JobFailed, match=r"(?s)the key: 'price'.*cannot add str values"):
        mr.testing.run(mr.Job(reduce=mr.sum), [("price", "1"), ("price", "2")])


@pytest.mark.parametrize("reducers", [1, 128, 129, 256, 257])
def test_every_record_arrives_at_any_number_of_reducers(reducers):
    pairs = [(key, place) for place, key in enumerate([*AWKWARD, *range(150)] * 2)]
    output = mr.testing.run(mr.Job(reduce=listed), pairs, maps=1, reducers=reducers)
    assert exactly(by_key(output)) == exactly(grouped(pairs))


@pytest.mark.long
@whole_jobs
@given(st.sampled_from([st.text("abc"), st.integers(-5, 5), st.floats(width=16)]).flatmap(st.lists), layouts)
def test_batches_give_what_records_do(records, layout):
    for reduce, value in (
        (mr.values, lambda key: key),
        (mr.count, lambda key: 1),
        (listed, lambda key: None),
    ):
        batched = mr.Job(map_batches=lambda batch: (batch, None), reduce=reduce)
        one_by_one = mr.Job(map=lambda key, value=value: [(key, value(key))], reduce=reduce)
        assert exactly(mr.testing.run(batched, records, **layout)) == exactly(
            mr.testing.run(one_by_one, records, **layout)
        )


def test_batches_may_change_their_types_as_they_go():
    def shifting(batch):
        return (batch.cast(pa.string()) if batch[0].as_py() >= 2 else batch), None

    job = mr.Job(map_batches=shifting, reduce=mr.values)
    assert mr.testing.run(job, [1, 0, 3, 2], maps=2) == [0, 1, "2", "3"]


def events(line):
    user, number = line.split()
    yield (user, int(number) % 3), {"seen": {user, number, "a set's order"}, "share": int(number) / 7}


def summary(key, values):
    values = list(values)
    yield (
        key,
        sum(value["share"] for value in values),
        " ".join(word for value in values for word in value["seen"]),
    )


async def test_the_same_layout_gives_the_same_bytes_on_any_cluster(fleet, tmp_path):
    rng = random.Random(1)
    (source := tmp_path / "in").write_text("".join(f"u{rng.randrange(300)} {n}\n" for n in range(20_000)))
    job, outputs = mr.Job(map=events, reduce=summary), []
    for cluster in (mr.Cluster.local(slots=1), fleet.start(workers=3).cluster()):
        async with cluster:
            result = await cluster.run(
                job, source, tmp_path / f"out{len(outputs)}", maps=7, reducers=3, memory="100KB"
            )
        outputs.append([Path(path).read_bytes() for path in result.files])
    assert outputs[0] == outputs[1]
    assert sum(part.count(b"\n") for part in outputs[0]) == 900


@pytest.mark.parametrize(
    "order",
    [lambda numbers: numbers, sorted, lambda numbers: sorted(numbers, reverse=True)],
    ids=["shuffled", "sorted", "reversed"],
)
@pytest.mark.parametrize("skew", [1, 8])
@pytest.mark.long
def test_ranges_are_even_on_skewed_and_sorted_input(order, skew, tmp_path):
    rng = random.Random(skew)
    numbers = order([rng.random() ** skew for _ in range(200_000)])
    (source := tmp_path / "in").write_text("".join(f"{number:.40f}\n" for number in numbers))
    job = mr.Job(map_batches=lambda lines: (lines, None), reduce=mr.values, partition=mr.by_range)
    result = mr.run(job, source, tmp_path / "out", reducers=12, sequential=True)
    parts = [Path(path).read_text().splitlines() for path in result.files]
    assert [line for part in parts for line in part] == sorted(source.read_text().splitlines())
    assert max(map(len, parts)) < 1.3 * len(numbers) / 12


@pytest.mark.parametrize("name", ["min", "max"])
@pytest.mark.parametrize("numbers", [[1.0, 2.0, math.nan, 0.0, 3.0, 1.0], [math.nan, 1.0, 2.0, 0.0]])
def test_a_nan_does_not_make_an_extreme_depend_on_the_layout(name, numbers):
    for maps in (1, 2, 3, 6):
        output = mr.testing.run(mr.Job(reduce=getattr(mr, name)), [(0, each) for each in numbers], maps=maps)
        assert exactly(output) == exactly([(0, {"min": min, "max": max}[name](numbers))])


def test_folded_rows_keep_their_place_when_combining_is_given_up():
    def pairs(_):
        yield from [(-1, 1)] * 30_000 + [(-2, 1)] * 30_000
        yield from ((number, 1) for number in range(600_000))
        yield -2.0, 1

    output = mr.testing.run(mr.Job(map=pairs, reduce=mr.sum), [0], reducers=1, memory="16MB")
    assert exactly(output[:2]) == exactly([(-2, 30_001), (-1, 30_000)])


def test_a_batch_far_larger_than_a_block_arrives_whole_and_in_order():
    numbers = np.arange(1_200_000)
    job = mr.Job(
        map_batches=lambda _: (numbers % 2 / 2, numbers),
        reduce=lambda key, values: [(key, list(values) == list(range(int(2 * key), len(numbers), 2)))],
    )
    assert mr.testing.run(job, [0], reducers=1) == [(0.0, True), (0.5, True)]
