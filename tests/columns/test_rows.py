"""Dicts, dataclasses, lists, decimals, times and arrays as columns."""

import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings

import asyncmr as mr
from asyncmr import columns
from asyncmr.columns import fill_loops, frames
from asyncmr.shuffle.key_rule import plain
from tests.columns.rows import PARIS, Plain, Slotted, spelled, stretches


def collected(values):
    return [frames.loads(frames.dumps([part]))[0] for part in columns.collect_records(iter(values))]


def through_columns(values):
    return list(columns.records(columns.concat(collected(values))))


@pytest.mark.long
@settings(max_examples=200)
@given(stretches)
def test_rows_come_back_exactly_however_they_are_joined_and_cut(runs):
    values = [value for run in runs for value in run]
    if not values:
        return
    backwards = np.arange(len(values))[::-1].copy()
    paired = [part for _, part in columns.collect_pairs((("key", value) for value in values), plain)]
    for parts in (collected(values), [part for run in runs for part in collected(run)], paired):
        whole = columns.concat(parts)
        whole.validate(full=True)
        assert spelled(columns.to_python(whole)) == spelled(values)
        assert spelled(columns.to_python(columns.taker(whole)(backwards)[1:])) == spelled(values[-2::-1])
        assert columns.size_bytes(whole[1:]) == columns.row_bytes(whole)[1:].sum()


def order(number):
    return {
        "id": number,
        "note": None if number % 2 else "text",
        "price": Decimal(number) / 4,
        "at": datetime(2024, 10, 27, 2, 30, fold=number % 2, tzinfo=PARIS if number % 3 else UTC),
        "lines": [Slotted(date(2024, 1, 1 + place), [1.5] * place) for place in range(number % 3)],
        "buyer": Plain({"tags": ["a"] * (number % 2)}, np.full((number % 3, 2), number, "f4")),
    }


def test_usual_rows_are_not_pickled():
    rows = list(map(order, range(100)))
    assert "pickle" not in str(columns.concat(collected(rows)).type)
    assert spelled(through_columns(rows)) == spelled(rows)


def test_a_row_is_kept_as_it_was_when_yielded():
    def changing():
        row = {"n": 0, "seen": [], "inner": Plain([{"k": 0}], np.zeros(2)), "odd": {0}}
        for number in range(3):
            row["n"] = row["inner"].one[0]["k"] = row["inner"].other[0] = number
            row["seen"].append(number)
            row["odd"].add(number)
            yield row

    assert list(map(spelled, through_columns(changing()))) == list(map(spelled, changing()))


def test_values_that_come_back_share_nothing():
    first, second = through_columns([{"list": [1], "array": np.zeros(2)}] * 2)
    first["list"].append(2)
    first["array"][0] = 1
    assert (second["list"], second["array"].tolist()) == ([1], [0, 0])


def test_a_decimal_does_not_depend_on_the_context():
    values = [Decimal("1.23456789E+30"), Decimal("0.000000012300")]
    with localcontext(prec=2, capitals=0):
        found = through_columns(values)
    assert spelled(found) == spelled(values)


def test_a_value_that_holds_itself_still_does():
    node = Plain([], None)
    node.one.append({"parent": node})
    (found,) = through_columns([node])
    assert found.one[0]["parent"] is found


def test_an_attribute_that_is_no_field_is_kept():
    rows = [Plain(1, 2), Plain(3, 4)]
    rows[1].extra = 5
    assert list(map(vars, through_columns(rows))) == list(map(vars, rows))


@pytest.mark.parametrize("last", [True, 2**64, "text", None, [1]])
def test_an_odd_item_late_in_a_list_is_kept(last):
    rows = [{"items": [1, 2]}, {"items": [*range(500), last]}, {"items": [3]}]
    assert spelled(through_columns(rows)) == spelled(rows)


@pytest.mark.parametrize(
    "row",
    [
        lambda number: {f"key{number}": number},
        lambda number: {f"c{place}": None if place == number % 200 else 1.5 for place in range(200)},
        lambda number: {f"c{place}": "x" if place < number else None for place in range(200)},
        lambda number: np.zeros((1, number + 1), "u1"),
    ],
)
def test_rows_of_ever_new_shapes_need_few_loops_and_batches(row):
    rows = list(map(row, range(400)))
    before = fill_loops.fill_loop.cache_info().misses
    parts = collected(rows)
    assert fill_loops.fill_loop.cache_info().misses - before < 10
    assert len(parts) < 15
    assert spelled(columns.to_python(columns.concat(parts))) == spelled(rows)


def test_columns_of_hundreds_of_shapes_can_be_joined():
    rows = [{f"key{number}": number} for number in range(300)]
    assert columns.to_python(columns.concat([collected([row])[0] for row in rows])) == rows


HUGE = 2**18


@pytest.mark.parametrize(
    ("small", "huge"),
    [
        (7, 1 << 8 * HUGE),
        ("a", "x" * HUGE),
        (Decimal(1), Decimal("1" * HUGE)),
        (np.zeros(1, "u1"), np.zeros(HUGE, "u1")),
        ([1.5], [1.5] * (HUGE // 8)),
        (None, 1 << 8 * HUGE),
    ],
    ids=["int", "str", "decimal", "array", "floats", "none"],
)
@pytest.mark.parametrize("hold", [lambda x: x, lambda x: (1, x), lambda x: [x], lambda x: {"a": [{"b": x}]}])
def test_a_batch_is_not_sized_from_the_rows_before_it(small, huge, hold):
    parts = collected([hold(small)] * 100 + [hold(huge)] * 12)
    assert sum(map(len, parts)) == 112
    assert max(map(columns.size_bytes, parts)) < 2**20


@pytest.mark.parametrize("hold", [lambda key: key, lambda key: (None, key)])
def test_keys_that_turn_into_huge_integers_come_few_at_a_time(hold):
    keys = [hold("text"), *[hold(7)] * 100, *[hold(1 << 8 * HUGE)] * 20]
    found = list(columns.collect_pairs(((key, 1) for key in keys), plain))
    assert len(found[-1][0]) <= 3


@pytest.mark.parametrize(
    "make", [lambda size: "x" * size, lambda size: b"x" * size, lambda size: {"a": "x" * size}]
)
def test_a_very_large_value_is_copied_once_at_most_and_comes_alone(make):
    size = 16 * 2**20
    values, arrow_before = [make(1), make(2), make(size), make(3)], pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        parts = list(columns.collect_records(iter(values)))
        peak_bytes = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - arrow_before
    finally:
        tracemalloc.stop()
    assert list(map(len, parts)) == [2, 1, 1]
    assert peak_bytes < 1.1 * size


VIEWS = {
    "array": pa.array,
    "chunks": lambda numbers: pa.chunked_array([numbers]),
    "batch": lambda numbers: pa.record_batch({"n": numbers}),
    "table": lambda numbers: pa.table({"n": numbers}),
    "lists": lambda numbers: pa.FixedSizeListArray.from_arrays(numbers, 2),
    "dictionary": lambda numbers: pa.DictionaryArray.from_arrays([1, 0], numbers),
    "times": lambda numbers: pa.array(numbers.view("M8[us]")),
    "series": lambda numbers: pd.Series(numbers, copy=False),
    "frame": lambda numbers: pd.DataFrame({"n": numbers}, copy=False),
    "list of arrays": lambda numbers: [numbers],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_buffer_behind_a_returned_batch_may_be_filled_again(view):
    numbers = np.arange(4)
    column, expected = columns.from_arrow(view(numbers)), columns.from_arrow(view(np.arange(4)))
    numbers[:] = 9
    assert spelled(columns.to_python(column)) == spelled(columns.to_python(expected))


def test_a_frame_gives_its_rows_with_any_named_index():
    frame = pd.DataFrame({"k": ["a", "b"], "n": [1, 2]})[1:]
    for form in (frame, frame.set_index("k")):
        assert columns.to_python(columns.from_arrow(form)) == [{"k": "b", "n": 2}]


@pytest.mark.parametrize("reduce", [None, mr.values])
def test_map_batches_may_fill_one_buffer_again_and_again(reduce, tmp_path):
    buffer = np.zeros(1, np.int64)

    def refilled(lines):
        buffer[0] = int(lines[0].as_py())
        return (pa.array(buffer), pa.array(buffer)) if reduce else pa.table({"value": buffer})

    for number in range(3):
        (tmp_path / f"{number}.txt").write_text(f"{number}\n")
    job = mr.Job(map_batches=refilled, reduce=reduce, write=mr.parquet())
    mr.run(job, str(tmp_path / "*.txt"), str(tmp_path / "out"), maps=1, sequential=True)
    assert pd.read_parquet(tmp_path / "out")["value"].tolist() == [0, 1, 2]
