import enum
import itertools
import random
from collections import Counter, namedtuple
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.errors import ContractError
from asyncmr.shuffle import key_rule, keys, partition
from asyncmr.task.mapping import blocks_of
from tests.oracle import AWKWARD, any_key, exactly, key_kinds, rank

key_lists = key_kinds.flatmap(lambda kind: st.lists(kind, min_size=1, max_size=30))


def column_of(values):
    return keys.concat([block.keys for block in blocks_of((key, None) for key in values)])


def assert_bytes_order_as_keys(left, right):
    encoded = key_rule.encode(left), key_rule.encode(right)
    assert (encoded[0] < encoded[1], encoded[0] == encoded[1]) == (
        rank(left) < rank(right),
        rank(left) == rank(right),
    )


def test_awkward_keys_order_and_group_as_in_python():
    for left, right in itertools.product(AWKWARD, repeat=2):
        assert_bytes_order_as_keys(left, right)
        assert_bytes_order_as_keys((left, "z"), (right, "a"))


@given(any_key, any_key)
def test_any_two_keys_order_and_group_as_in_python(left, right):
    assert_bytes_order_as_keys(left, right)


@given(key_lists)
def test_a_column_encodes_as_its_keys_do_one_by_one(values):
    assert keys.encoded(column_of(values)).to_pylist() == [key_rule.encode(key) for key in values]


@given(key_lists, st.sampled_from([2, 7, 128, 257]))
def test_a_key_has_one_partition_whatever_column_carries_it(values, reducers):
    choose = partition.by_hash(reducers)
    among_others = choose(column_of([*values, None, "text", 2.5]))[: len(values)]
    assert choose(column_of(values)).tolist() == among_others.tolist()
    assert [choose(column_of([key]))[0] for key in values] == among_others.tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda n: n,
        lambda n: n << 40,
        lambda n: n / 4,
        lambda n: f"{n}",
        lambda n: f"https://example.org/a/b/{n:07}/index.html",
        lambda n: "x" * 200 + f"{n}" + "y" * 200,
        lambda n: (n % 100, n // 100),
    ],
)
@pytest.mark.parametrize("reducers", [2, 16, 31])
def test_the_hash_spreads_regular_keys_evenly(make, reducers):
    sizes = Counter(partition.by_hash(reducers)(column_of(map(make, range(20_000)))).tolist())
    assert len(sizes) == reducers
    assert max(sizes.values()) < 1.2 * 20_000 / reducers


@given(key_lists, key_lists, st.integers(2, 9))
def test_ranges_follow_the_order_of_keys(sample, values, reducers):
    boundaries = partition.choose_boundaries(column_of(sample), np.ones(len(sample)), reducers)
    choose = partition.by_range(boundaries)
    numbers = choose(column_of(values)).tolist() + choose(column_of(sample)).tolist()
    placed = sorted({(rank(key), number) for key, number in zip(values + sample, numbers, strict=True)})
    assert len(placed) == len({key for key, _ in placed})
    assert [number for _, number in placed] == sorted(number for _, number in placed)
    assert 0 <= min(numbers) <= max(numbers) < reducers


def test_a_heavy_key_leaves_the_other_ranges_even():
    values = ["m"] * 5000 + [f"{random.Random(n).choice('az')}{n}" for n in range(6000)]
    column = column_of(values)
    choose = partition.by_range(partition.choose_boundaries(column, np.ones(len(values)), 8))
    sizes = sorted(Counter(choose(column).tolist()).values())
    assert sizes[-1] < 5500
    assert sizes[-2] < 1.3 * len(values) / 8


class Name(enum.StrEnum):
    ADA = "ada"


class Day(date):
    pass


@pytest.mark.parametrize(
    ("given_key", "base"),
    [
        (namedtuple("Point", "x y")(1, np.int8(2)), (1, 2)),
        (np.int64(7), 7),
        (np.float32(0.5), 0.5),
        (np.float64(0.5), 0.5),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.bytes_(b"a"), b"a"),
        (np.datetime64("2020-01-02"), date(2020, 1, 2)),
        (np.datetime64("2020-01-02T03:00", "ns"), datetime(2020, 1, 2, 3)),
        (Name.ADA, "ada"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (Day(2020, 1, 2), date(2020, 1, 2)),
    ],
)
def test_subclasses_and_numpy_scalars_count_as_their_base_type(given_key, base):
    assert exactly(key_rule.plain(given_key)) == exactly(base)


@pytest.mark.parametrize("key", [[1], {}, frozenset(), Decimal(1), 1j, bytearray(), np.timedelta64(1, "ns")])
def test_any_other_key_is_an_error_naming_the_type(key):
    for nested in (key, ("a", key)):
        with pytest.raises(ContractError, match=f"type {type(key).__name__}"):
            column_of(["fine", nested])


def test_a_key_nested_past_the_limit_is_refused():
    key = ()
    for _ in range(5000):
        key = (key,)
    with pytest.raises(ContractError, match="nested more than"):
        column_of([key])
