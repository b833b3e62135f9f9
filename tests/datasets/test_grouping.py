"""`group_by`, `aggregate` and `distinct` against plain Python."""

import asyncio
import math
import random
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asyncmr as mr
from asyncmr.api import agg
from asyncmr.plan.nodes.grouping import count_all
from asyncmr.task.operators.keying import KeyBy
from tests.datasets.running import LAYOUTS, computed, from_files


def everywhere(what, least_memory="64KB"):
    """The records, which have to be the same, types and order included, however they are computed."""
    ways = [(True, LAYOUTS[0]), (False, LAYOUTS[1]), (True, LAYOUTS[2] | {"memory": least_memory})]
    first, *others = (computed(what, optimises, **layout) for optimises, layout in ways)
    for other in others:
        assert repr(other) == repr(first)
    return first


def grouped(records, key):
    groups = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    return groups


def exact_sum(values):
    if any(isinstance(value, float) for value in values):
        return float(sum(map(Fraction, values)))
    return sum(values[1:], values[0] + values[0] * 0)


def plain(name, values):
    values = [value for value in values if value is not None]
    if name == "count_distinct":
        return len(set(values))
    if not values:
        return None
    if name == "mean":
        return exact_sum(values) / len(values)
    return {"sum": exact_sum, "min": min, "max": max}[name](values)


VALUES = {
    "small": lambda draw: draw.randrange(-50, 50),
    "huge": lambda draw: draw.choice([2**62, -(2**62), 2**70, 1]),
    "flag": lambda draw: draw.random() < 0.5,
    "price": lambda draw: round(draw.uniform(0, 1e4), 2),
    "wild": lambda draw: draw.uniform(-1, 1) * 10.0 ** draw.randrange(-300, 300),
    "mixed": lambda draw: draw.choice([1, 0.1, 2**60 + 1, None, -(2**60), 1e-9]),
    "money": lambda draw: Decimal(draw.randrange(10**6)) / 100,
    "wait": lambda draw: draw.choice([None, timedelta(microseconds=draw.randrange(10**9))]),
    "rare": lambda draw: draw.random() if draw.random() < 0.05 else None,
}


def random_rows(count, keys):
    draw = random.Random(count)
    return [
        {"k": draw.choice(keys), **{name: make(draw) for name, make in VALUES.items()}} for _ in range(count)
    ]


@pytest.mark.long
def test_many_aggregates_in_one_pass(tmp_path):
    rows = random_rows(500, [None, 1, 1.0, True, "a", b"a", ("a", 2), *range(30), *["hot"] * 30])
    names = [(name, field) for name in ("sum", "min", "max", "mean", "count_distinct") for field in VALUES]
    aggregates = {f"{name} {field}": getattr(agg, name)(field) for name, field in names}
    found = everywhere(
        from_files(tmp_path / "in", rows).group_by("k").aggregate(n=agg.count(), **aggregates), "64MB"
    )
    expected = [
        {"k": key, "n": len(group)}
        | {f"{name} {field}": plain(name, [row[field] for row in group]) for name, field in names}
        for key, group in grouped(rows, lambda row: row["k"]).items()
    ]
    assert sorted(map(repr, found)) == sorted(map(repr, expected))


def test_single_aggregates_over_many_blocks(tmp_path):
    rows = random_rows(3000, [*"abcdefg", *map(str, range(20))])
    groups, data = grouped(rows, lambda row: row["k"]), from_files(tmp_path / "in", rows).group_by("k")
    names = [
        ("sum", "small"),
        ("sum", "huge"),
        ("sum", "price"),
        ("min", "rare"),
        ("max", "price"),
        ("mean", "wild"),
    ]
    found = computed({f"{name}-{field}": getattr(data, name)(field) for name, field in names}, **LAYOUTS[2])
    for name, field in names:
        expected = {key: plain(name, [row[field] for row in group]) for key, group in groups.items()}
        assert dict(found[f"{name}-{field}"]) == expected


def test_floats_that_are_not_ordinary(tmp_path):
    inf, nan, most = math.inf, math.nan, 1.7e308
    groups = [[1.0, inf], [inf, 2.0, -inf], [nan, 1.0, 0.5], [3.0, nan, 1.0], [most, most, -most, 0.5]]
    groups += [[most, most], [-0.0, -0.0], [0.0, -0.0], [1e100, 1.0, -1e100], [5e-324] * 3, [10**400, -inf]]
    pairs = [
        (key, values[place]) for place in range(4) for key, values in enumerate(groups) if values[place:]
    ]
    by_key = from_files(tmp_path / "in", pairs).group_by(0)
    found = everywhere(by_key.aggregate(sum=agg.sum(1), min=agg.min(1), max=agg.max(1)))
    sums = [inf, nan, nan, nan, most, inf, 0.0, 0.0, 1.0, 1.5e-323, -inf]
    expected = [
        {"key": n, "sum": sums[n], "min": min(each), "max": max(each)} for n, each in enumerate(groups)
    ]
    assert repr(sorted(found, key=lambda row: row["key"])) == repr(expected)


def test_vectors_add_member_by_member_and_are_rounded_once(tmp_path):
    rows = random_rows(120, [*range(20), *["hot"] * 20])
    rows = [(row["k"], row["price"], row["wild"], row["small"]) for row in rows]
    aggregates = {"tuple": agg.mean([1, 2, 3]), "array": agg.sum(lambda row: np.array([row[1:]]))}
    data = from_files(tmp_path / "in", rows).group_by(0).aggregate(**aggregates)
    found = everywhere(data.map(lambda row: (row["key"], (row["tuple"], row["array"].tolist()))))
    expected = {}
    for key, group in grouped(rows, lambda row: row[0]).items():
        sums = [math.fsum(row[place] for row in group) for place in (1, 2, 3)]
        expected[key] = tuple(each / len(group) for each in sums), [sums]
    assert dict(found) == expected


@pytest.mark.long
def test_quantiles_are_numpys(tmp_path):
    rows, shares = random_rows(700, [*range(40), *["hot"] * 100]), [0, 0.1, 0.5, 0.999, 1]
    names = [(field, q) for field in ("small", "price", "rare") for q in shares]
    aggregates = {f"{field} {q}": agg.quantile(field, q) for field, q in names}
    data = from_files(
        tmp_path / "in", [{name: row[name] for name in ("k", "small", "price", "rare")} for row in rows]
    )
    found = computed(
        {"each": data.group_by("k").aggregate(**aggregates), "all": data.aggregate(**aggregates)},
        **LAYOUTS[2],
    )

    def expected(group):
        present = {field: [row[field] for row in group if row[field] is not None] for field, _ in names}
        return {
            f"{field} {q}": np.quantile(present[field], q) if present[field] else None for field, q in names
        }

    assert found["all"] == [expected(rows)]
    groups = grouped(rows, lambda row: row["k"])
    assert {row.pop("k"): row for row in found["each"]} == {
        key: expected(each) for key, each in groups.items()
    }


def test_quantiles_keep_the_type_of_decimals_and_times(tmp_path):
    rows = [
        (Decimal("0.1") * n, timedelta(seconds=n), date(2020, 1, 1 + 10 * n), n or math.nan) for n in (0, 1)
    ]
    aggregates = {name: agg.quantile(place, 0.3) for place, name in enumerate("abcd")}
    (found,) = computed(from_files(tmp_path / "in", rows).aggregate(**aggregates))
    assert math.isnan(found.pop("d"))
    assert found == {"a": Decimal("0.03"), "b": timedelta(seconds=0.3), "c": date(2020, 1, 4)}


def test_an_empty_dataset(tmp_path):
    empty = from_files(tmp_path / "in", [])
    aggregates = {"n": agg.count(), "d": agg.count_distinct(), "s": agg.sum(), "q": agg.quantile(None, 0.5)}
    found = computed({"all": empty.aggregate(**aggregates), "each": empty.group_by().count()}, reducers=3)
    assert found == {"all": [{"n": 0, "d": 0, "s": None, "q": None}], "each": []}


def test_where_the_key_goes(tmp_path):
    data, n = from_files(tmp_path / "in", [{"b": 2, "a": 1}, {"a": 1, "b": 2}]), agg.count()
    keys = {"name": "a", "names": ["b", "a"], "one": ["a"], "function": len, "record": None}
    assert computed({name: data.group_by(key).aggregate(n=n) for name, key in keys.items()}) == {
        "name": [{"a": 1, "n": 2}],
        "names": [{"b": 2, "a": 1, "n": 2}],
        "one": [{"a": 1, "n": 2}],
        "function": [{"key": 2, "n": 2}],
        "record": [{"key": (("a", 1), ("b", 2)), "n": 2}],
    }


def test_distinct_keeps_the_first_record_also_across_a_union(tmp_path):
    draw = random.Random(1)
    rows = [{"k": draw.choice([*range(99), 1.0, None, "x"]), "n": [n]} for n in range(600)]
    late, early = from_files(tmp_path / "late", rows[300:]), from_files(tmp_path / "early", rows[:300])
    found = everywhere(early.union(late, early).distinct("k"))
    assert sorted(found, key=lambda row: row["n"]) == [
        each[0] for each in grouped(rows, lambda row: row["k"]).values()
    ]


def test_words_are_counted(tmp_path):
    draw = random.Random(2)
    words = [draw.choice(["a", "é", "", "a\nb", "x" * 300, "\ud800", np.str_("a"), 7]) for _ in range(200)]
    words = [str(draw.randrange(300)) for _ in range(20_000)] + words
    data = from_files(tmp_path / "in", words)
    found = everywhere(data.union(data).group_by().count())
    assert Counter(dict(found)) == Counter(words * 2) and len(found) == len(set(words))


def listed(key, values):
    yield key, list(values)


async def listed_later(key, values):
    await asyncio.sleep(0)
    return [(key, list(values))]


def two_least(key, values):
    return [(key, value) for value in sorted(values)[:2]]


def test_reduce(tmp_path):
    draw = random.Random(3)
    rows = [(draw.randrange(9), draw.randrange(20), n) for n in range(300)]
    by_key, groups = from_files(tmp_path / "in", rows).group_by(0), grouped(rows, lambda row: row[0])
    cases = {
        "records": (by_key.reduce(listed), list),
        "async": (by_key.reduce(listed_later, 2), lambda group: [row[2] for row in group]),
        "sorted": (
            by_key.reduce(listed, 2, sort_by=lambda row: -row[1]),
            lambda group: [row[2] for row in sorted(group, key=lambda row: -row[1])],
        ),
        "combined": (
            by_key.reduce(lambda key, values: [(key, next(values))], sort_by=[1, 2], combine=two_least),
            min,
        ),
        "sum": (by_key.reduce(mr.sum, 1), lambda group: sum(row[1] for row in group)),
        "count": (by_key.reduce(mr.count), len),
    }
    found = everywhere({name: dataset for name, (dataset, _) in cases.items()})
    for name, (_, oracle) in cases.items():
        assert sorted(found[name]) == sorted((key, oracle(group)) for key, group in groups.items()), name


def test_fields_of_parquet_run_no_python_and_give_what_their_records_give(tmp_path, monkeypatch):
    fields = ["k", "small", "price", "flag", "money", "wait", "rare"]
    table = pa.Table.from_pylist(
        [{name: row[name] for name in fields} for row in random_rows(300, ["a", "b", None])]
    )
    table = table.append_column("narrow", table["small"].cast(pa.int8())).append_column(
        "single", table["price"].cast(pa.float32(), safe=False)
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=100)
    names = [(name, field) for name in ("mean", "max", "count_distinct") for field in table.column_names[1:]]
    aggregates = {f"{name} {field}": getattr(agg, name)(field) for name, field in names}

    def results(data):
        by_key = data.group_by("k").aggregate(**aggregates)
        return (
            computed({"a": by_key}),
            computed(data.group_by(["money", "flag"]).count()),
            computed(mr.Dataset(count_all(data.node))),
        )

    data = mr.read(tmp_path / "in.parquet")
    expected = results(data.map(dict))
    monkeypatch.setattr(KeyBy, "_from_records", None)
    assert repr(results(data)[:2]) == repr(expected[:2]) and sum(results(data)[2]) == 300


def test_parquet_that_cannot_stay_in_columns_fails_as_its_records_do(tmp_path):
    pq.write_table(pa.table({"t": pa.array([1], pa.timestamp("ns"))}), tmp_path / "in.parquet")
    with pytest.raises(mr.JobFailed, match="holds nanoseconds"):
        computed(mr.read(tmp_path / "in.parquet").group_by("t").count())
    with pytest.raises(mr.JobFailed, match=r"(?s)row 1.*has no field 'x'; it has 't'"):
        computed(mr.read(tmp_path / "in.parquet", mr.parquet(nanoseconds="drop")).group_by("x").count())


def test_records_that_are_already_partitioned_are_not_shuffled(tmp_path):
    rows = [{"k": n % 70, "j": n % 2, "n": n} for n in range(200)]
    data = from_files(tmp_path / "in", rows)
    firsts = data.filter(lambda row: row["k"] % 3).distinct("k")
    cases = {
        "distinct": firsts.group_by("k").sum("n"),
        "reduce": firsts.group_by("k").reduce(listed, "n"),
        "fold": data.group_by("k").count().filter(lambda pair: pair[1] > 2).distinct(0),
        "names": data.group_by(["k", "j"]).aggregate(n=agg.count()).group_by(["k", "j"]).max("n"),
    }
    for dataset in cases.values():
        assert dataset.explain().count("shuffle by") == 1
        assert "no shuffle: already partitioned by" in dataset.explain()
    assert firsts.group_by("j").count().explain().count("combine first, then shuffle by") == 2
    assert sorted(everywhere(cases)["distinct"]) == [(n, n) for n in range(70) if n % 3]


@pytest.mark.long
@pytest.mark.parametrize("change", [lambda k: k // 2, lambda k: 0])
def test_a_filter_may_change_the_key_of_partitioned_records(change, tmp_path):
    def changing(row):
        row["k"] = change(row["k"])
        return True

    data = from_files(tmp_path / "in", [{"k": n} for n in range(50)])
    firsts, counted = data.distinct("k"), data.group_by("k").aggregate(n=agg.count())
    expected = Counter(map(change, range(50)))
    for changed in (firsts.filter(changing), counted.split(changing)[0]):
        counts = changed.group_by("k").count()
        whole = everywhere(counts)
        assert dict(whole) == expected
        assert computed(counts.limit(1), reducers=20) == whole[:1]
        matches = changed.join(data, "k").map(lambda match: match[1]["k"])
        assert Counter(computed(matches, reducers=3)) == expected


def test_a_key_function_that_changes_its_answer_is_refused_where_no_shuffle_follows(tmp_path):
    def halving(row):
        row["k"] //= 2
        return row["k"]

    data = from_files(tmp_path / "in", [{"k": n} for n in range(50)])
    with pytest.raises(
        mr.JobFailed, match=r"count\(\) at test_grouping.py, line \d+ found keys that have changed"
    ):
        computed(data.distinct(halving).group_by(halving).count(), reducers=3)


def fails_on_b(key, values):
    for value in values:
        yield key, 1 / (key != "b") * value


async def fails_on_b_later(key, values):
    return list(fails_on_b(key, values))


ROWS = [
    {"k": "a", "v": 1, "t": 1, "o": 1},
    {"k": "b", "v": 2, "t": "2", "o": "2"},
    {"k": "b", "v": 3, "t": "3"},
]
ROWS += [{"k": "b", "v": 4, "t": 4, "o": [4]}]
FAILURES = {
    "text": (
        lambda data: data.group_by("k").sum("t"),
        ["sum('t') at test_grouping.py", "'b'", "is text"],
        [("a", 1)],
    ),
    "order": (
        lambda data: data.group_by("k").min("t"),
        ["min('t') at test_grouping.py", "'b'", "TypeError"],
        [("a", 1)],
    ),
    "quantile": (
        lambda data: data.group_by("k").aggregate(q=agg.quantile("t", 0)),
        ["aggregate(q) at test_grouping.py", "'b'", "is text"],
        [{"k": "a", "q": 1.0}],
    ),
    "reduce": (
        lambda data: data.group_by("k").reduce(fails_on_b, "v"),
        ["reduce(fails_on_b) at test_grouping.py", "'b'", "ZeroDivisionError"],
        [("a", 1.0)],
    ),
    "async": (
        lambda data: data.group_by("k").reduce(fails_on_b_later, "v"),
        ["reduce(fails_on_b_later) at test_grouping.py", "'b'", "ZeroDivisionError"],
        [("a", 1.0)],
    ),
    "field": (
        lambda data: data.filter(lambda row: row["v"] in (1, 3)).group_by("o").count(),
        ["count() at test_grouping.py", "'v': 3", "has no field 'o'"],
        [(1, 1)],
    ),
    "key": (
        lambda data: data.filter(lambda row: row["v"] in (1, 4)).distinct("o"),
        ["distinct('o') at test_grouping.py", "'v': 4", "cannot be a key"],
        ROWS[:1],
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_names_its_operator_and_can_be_skipped(name, tmp_path):
    build, phrases, rest = FAILURES[name]
    dataset = build(from_files(tmp_path / "in", ROWS))
    with pytest.raises(mr.JobFailed) as failure:
        computed(dataset, maps=1)
    assert all(phrase in str(failure.value) for phrase in phrases), failure.value
    assert "asyncmr/" not in str(failure.value)
    assert computed(dataset, maps=1, skip_bad_records=1) == rest


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: data.group_by(["a", "b"]).aggregate(b=agg.count()), "key is given as 'b'"),
        (lambda data: data.group_by(len).aggregate(key=agg.count()), "key is given as 'key'"),
        (lambda data: data.aggregate(), "needs something to compute"),
        (lambda data: data.aggregate(n=agg.count), "n= needs an aggregate"),
        (lambda data: agg.quantile("a", 95), "from 0 to 1"),
        (lambda data: data.group_by(0).reduce(sum), r"use group_by\(key\).sum\(\)"),
        (lambda data: data.group_by(0).reduce(lambda values: values), r"is called with \(key, values\)"),
        (lambda data: data.group_by(0).reduce(listed, 1, 2, listed), "combine yields only values"),
        (lambda data: data.group_by(1.5), "the key of group_by is a plain function"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(build, message, tmp_path):
    with pytest.raises(mr.UsageError, match=message):
        build(from_files(tmp_path / "in", []))


def test_an_aggregate_may_be_called_self():
    assert computed(mr.items("aa").group_by().aggregate(self=agg.count())) == [{"key": "a", "self": 2}]
