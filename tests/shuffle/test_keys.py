import dataclasses
import decimal
import enum
import itertools
import random
from collections import Counter, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asyncmr as mr
from asyncmr.errors import ContractError
from asyncmr.shuffle import key_rule, keys, partition
from asyncmr.task.streams import blocks_of
from tests.oracle import AWKWARD, Point, Size, any_key, exactly, key_kinds, rank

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


@dataclasses.dataclass
class Open:
    x: int


@dataclasses.dataclass(frozen=True, eq=False)
class Alone:
    x: int


@dataclasses.dataclass(frozen=True)
class Lenient:
    x: int

    def __eq__(self, other):
        return True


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
        (np.datetime64("NaT", "ns"), None),
        (np.timedelta64(-2000, "ns"), timedelta(microseconds=-2)),
        (np.timedelta64(2, "D"), timedelta(2)),
        (np.longdouble(0.5), 0.5),
        (pd.Timestamp("2020-01-02 03:00"), datetime(2020, 1, 2, 3)),
        (pd.Timedelta(days=1), timedelta(1)),
        (pd.NaT, None),
        (frozenset([np.int8(1)]), frozenset([1])),
        (Name.ADA, "ada"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (Day(2020, 1, 2), date(2020, 1, 2)),
    ],
)
def test_subclasses_and_numpy_scalars_count_as_their_base_type(given_key, base):
    assert exactly(key_rule.plain(given_key)) == exactly(base)


@pytest.mark.parametrize(
    "key",
    [
        [1],
        {},
        set(),
        Fraction(1),
        1j,
        bytearray(),
        np.timedelta64(1, "M"),
        Point,
        Open(1),
        Alone(1),
        Lenient(1),
    ],
)
def test_any_other_key_is_an_error_naming_the_type(key):
    for nested in (key, ("a", key), Point(key)):
        with pytest.raises(ContractError, match=f"type {type(key).__name__}"):
            column_of(["fine", nested])


def test_a_key_nested_past_the_limit_is_refused():
    key = ()
    for _ in range(5000):
        key = (key,)
    with pytest.raises(ContractError, match="nested more than"):
        column_of([key])


def test_a_decimal_too_large_to_encode_is_refused_at_once():
    with pytest.raises(ContractError, match="10,000 digits before its point"):
        column_of([Decimal("1e999999999")])
    tiny = [Decimal("-1e-999999999"), Decimal("0e999999999"), Decimal("1e-999999999")]
    below, zero, above = (key_rule.encode(key_rule.plain(key)) for key in tiny)
    assert below < zero < above


@given(
    st.floats(allow_nan=False, allow_infinity=False), st.lists(st.integers(-99, 99), min_size=2, max_size=2)
)
def test_decimals_that_share_their_nearest_float_keep_their_order(number, steps):
    with decimal.localcontext(prec=2000):
        near = [number, int(number), *(Decimal(number) * (1 + step * Decimal("1e-20")) for step in steps)]
    with decimal.localcontext(prec=1, traps=[decimal.Inexact, decimal.FloatOperation]):
        for left, right in itertools.permutations(near, 2):
            assert_bytes_order_as_keys((left, "z"), (right, "a"))


def test_sets_are_one_key_in_whatever_order_they_hold_their_members():
    assert list(frozenset([1, 9])) != list(frozenset([9, 1]))
    assert key_rule.encode(frozenset([1, 9])) == key_rule.encode(frozenset([9.0, True]))


def test_the_first_types_keep_their_bytes():
    """They decide which part of an output a key is in."""
    key = (None, 2**60 + 1, -0.5, "é", b"\0", date(2020, 1, 2), datetime(2020, 1, 2, 3, 4, 5, 6, UTC), ())
    assert key_rule.encode(key).hex() == (
        "080102c3b0000000000000800102401fffffffffffff800003c3a9000400ff0005000b40920700e25b328f2a1346080000"
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.datetime64(n, "ns"),
        lambda n: np.datetime64(n, "ps"),
        lambda n: np.timedelta64(n, "ns"),
        lambda n: pd.Timestamp(n),
        lambda n: pd.Timestamp(n, tz="Asia/Tokyo"),
        lambda n: pd.Timedelta(n),
        lambda n: (pd.Timestamp(n), -n),
        lambda n: 1.5 + n * np.finfo(np.longdouble).eps,
    ],
)
def test_keys_finer_than_python_can_hold_stay_apart(make):
    pairs = [(make(n), n) for n in (1, 0, -1, 2, 1)]
    output = mr.testing.run(
        mr.Job(reduce=lambda key, values: [(key, list(values))]), pairs, maps=2, reducers=1
    )
    assert output == [(make(-1), [-1]), (key_rule.plain(make(0)), [0]), (make(1), [1, 1]), (make(2), [2])]


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.duration("ns")])
def test_nanoseconds_from_batches_stay_apart(kind):
    job = mr.Job(map_batches=lambda numbers: (numbers.cast(kind), numbers), reduce=mr.sum)
    assert [total for _, total in mr.testing.run(job, [2, 1, 0, 2], reducers=1)] == [0, 1, 4]


@pytest.mark.parametrize("kind", [pa.timestamp("ns", "UTC"), pa.time64("ns")])
def test_nanoseconds_that_no_object_can_hold_are_refused(kind):
    job = mr.Job(map_batches=lambda numbers: ((numbers, numbers.cast(kind)), numbers), reduce=mr.count)
    assert len(mr.testing.run(job, [2000, 1000, None])) == 3
    with pytest.raises(mr.JobFailed, match="has nanoseconds"):
        mr.testing.run(job, [2000, 2001])


def test_the_same_nanosecond_is_one_key_from_numpy_and_pandas():
    pairs = [(np.datetime64(5, "ns"), 1), (pd.Timestamp(5), 1), (np.datetime64(5000, "ps"), 1)]
    assert exactly(mr.testing.run(mr.Job(reduce=mr.sum), pairs)) == exactly([(pairs[0][0], 3)])


async def test_classes_of_the_job_itself_are_keys_across_slots(tmp_path):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Cell:
        parity: object
        size: Size

    class Parity(enum.Enum):
        ODD, EVEN = 1, 0

    def cells(line):
        yield Cell(Parity(int(line) % 2), Size.SMALL), 1

    (source := tmp_path / "in").write_text("".join(f"{number}\n" for number in range(101)))
    async with mr.Cluster.local(slots=2) as cluster:
        result = await cluster.run(mr.Job(map=cells, reduce=mr.sum), source, maps=4, reducers=3)
        counts = [(key.parity.name, count) for key, count in result.records()]
    assert sorted(counts) == [("EVEN", 51), ("ODD", 50)]
