import enum
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr import columns
from asyncmr.columns import frames
from asyncmr.errors import ContractError
from asyncmr.shuffle.key_rule import plain
from tests.oracle import exactly, runs_of

Point = namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


def through_columns(values):
    parts = [frames.loads(frames.dumps([part]))[0] for part in columns.collect_records(iter(values))]
    return list(columns.records(columns.concat(parts))) if parts else []


@given(runs_of())
def test_values_come_back_with_their_exact_types(pairs):
    values = [value for _, value in pairs]
    assert exactly(through_columns(values)) == exactly(values)
    assert exactly(through_columns(pairs)) == exactly(pairs)


def test_subclasses_and_buffers_are_not_taken_for_their_base_type():
    values = [(1, 2), Point(1, 2), 1, Colour.RED, 1.0, np.float64(1), b"a", bytearray(b"a")]
    assert [type(each) for each in through_columns(values)] == [type(each) for each in values]


def test_a_value_is_kept_as_it_was_when_yielded():
    def changing():
        held = {"n": []}
        for number in range(3):
            held["n"].append(number)
            yield "tag", (number, held)

    assert [value[1]["n"] for _, value in through_columns(changing())] == [[0], [0, 1], [0, 1, 2]]


def test_an_instance_of_a_local_class_is_a_value():
    @dataclass
    class Local:
        number: int

    assert through_columns([Local(1), Local(2)]) == [Local(1), Local(2)]


@pytest.mark.parametrize("make", [lambda text: text, lambda text: (1, text), lambda text: [text]])
def test_columns_stay_small_when_tiny_values_turn_huge(make):
    values = [make("a")] * 5000 + [make("x" * 2**18)] * 40
    parts = list(columns.collect_records(iter(values)))
    assert sum(map(len, parts)) == len(values)
    assert max(map(columns.size_bytes, parts)) < 2**20


def test_a_value_that_cannot_be_pickled_is_named():
    with pytest.raises(ContractError, match=r"generator.*cannot be pickled"):
        through_columns([(number for number in ())])


def test_a_value_nested_past_the_limit_is_refused():
    value = []
    for _ in range(100_000):
        value = [value]
    with pytest.raises(ContractError, match="nested too deeply"):
        through_columns([value])


@given(st.lists(st.integers(0, 300), min_size=1, max_size=60), st.integers(1, 2000), st.integers(1, 70))
def test_cuts_cover_every_row_within_both_limits(lengths, limit_bytes, limit_rows):
    column = pa.array(["x" * length for length in lengths])
    ranges = list(columns.cuts([column], limit_bytes, limit_rows))
    assert [row for start, end in ranges for row in range(start, end)] == list(range(len(lengths)))
    for start, end in ranges:
        assert end - start <= limit_rows
        assert end - start == 1 or columns.size_bytes(column[start:end]) <= limit_bytes


@pytest.mark.parametrize(
    "array",
    [
        pa.array([1, 2], pa.int8()),
        pa.array([2**64 - 1], pa.uint64()),
        pa.array(["a", None]),
        pa.array(["a", "b"], pa.large_string()),
        pa.array(["a", "b", "a"]).dictionary_encode(),
        pa.array([[1], [2, 3]]),
        pa.array([{"0": 1}]),
        pa.array([b"ab"], pa.binary(2)),
        pa.chunked_array([[1.5], [2.5]]),
    ],
)
def test_a_users_arrow_array_means_what_arrow_says(array):
    assert exactly(list(columns.records(columns.from_arrow(array)))) == exactly(array.to_pylist())


def test_a_numpy_array_may_be_filled_again():
    numbers = np.arange(3)
    column = columns.from_arrow(numbers)
    numbers[:] = 9
    assert columns.to_python(column) == [0, 1, 2]


def test_one_wide_tuple_does_not_widen_every_row_beside_it():
    numbers, wide = list(range(5000)), tuple(range(30))
    column = columns.concat([columns.from_immutables(numbers), columns.from_immutables([wide])])
    assert columns.to_python(column) == [*numbers, wide]
    assert columns.size_bytes(column) < 30 * len(column)


class Word(str):
    pass


_key_texts = st.text("a\r\n\0é語\U00010000", max_size=5)
_odd_keys = st.sampled_from(["\ud83d", "\ude00", "é" * 255, "x" * 256, Word("w"), b"a", 1, None])


@given(st.lists(_key_texts | _key_texts | _odd_keys, max_size=30))
def test_short_keys_come_back_as_any_other_keys_do(keys):
    found = []
    for column, values in columns.collect_pairs(((key, place) for place, key in enumerate(keys)), plain):
        names = column if isinstance(column, list) else columns.to_python(column)
        found += zip(names, columns.to_python(values), strict=True)
    assert exactly(found) == exactly([(plain(key), place) for place, key in enumerate(keys)])


@given(st.data(), st.integers(0, 4), st.integers(0, 1), st.sampled_from([pa.string(), pa.binary()]))
def test_text_of_one_length_is_taken_as_any_other_is(data, width, spread, kind):
    texts = data.draw(st.lists(st.text("ab", min_size=width, max_size=width + 2 * spread), min_size=2))
    column = pa.array(["padding", *texts, "x"], kind)[1:-1]
    rows = np.array(data.draw(st.lists(st.integers(0, len(texts) - 1))), np.int64)
    assert columns.taker(column)(rows).equals(column.take(rows))
