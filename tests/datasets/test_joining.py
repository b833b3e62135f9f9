"""Joins of datasets, against nested loops, in each way that the two sides can meet."""

import random
from collections import defaultdict
from datetime import date
from unittest.mock import patch

import pytest

import asyncmr as mr
from asyncmr.task.joining import merging, operators
from tests.datasets.running import LAYOUTS, computed, from_files

HOWS = ["inner", "left", "right", "outer", "semi", "anti"]
# "a" and b"a" have the same hash.
KEYS = [None, 0, 1, 1.0, 2, 3, "a", b"a", "b", (1, None), (1, 2), (1, 2, None), (), date(2020, 1, 1)]


def has_none(key):
    return key is None or (isinstance(key, tuple) and None in key)


def nested_loops(left, right, how):
    def match(one, other):
        return one[0] == other[0] and not has_none(one[0])

    if how in ("semi", "anti"):
        return [one for one in left if any(match(one, other) for other in right) == (how == "semi")]
    rows = []
    for one in left:
        matches = [other for other in right if match(one, other)]
        rows += [(one, other) for other in matches or ([None] if how in ("left", "outer") else [])]
    if how in ("right", "outer"):
        rows += [(None, other) for other in right if not any(match(one, other) for one in left)]
    return rows


def sides(count=120):
    chance = random.Random(count)
    left = [(chance.choice([*KEYS[:-1], *range(10, 30)]), {"left": n}) for n in range(count)]
    right = [(chance.choice([*KEYS[2:], None, *range(20, 40)]), [n]) for n in range(count // 2)]
    return left, right


def of_unknown_size(dataset):
    return dataset.flat_map(lambda record: [record])


def in_any_order(records):
    return sorted(map(repr, records))


@pytest.mark.long
@pytest.mark.parametrize("small", ["neither", "left", "right"])
def test_each_kind_gives_what_nested_loops_give_in_one_order_at_any_layout(small, tmp_path):
    left, right = sides()
    one, other = from_files(tmp_path / "left", left), from_files(tmp_path / "right", right)
    one = one if small == "left" else of_unknown_size(one)
    other = other if small == "right" else of_unknown_size(other)
    joins = {how: one.join(other, 0, how=how) for how in HOWS}
    first, *rest = (computed(joins, **layout) for layout in LAYOUTS)
    for how in HOWS:
        assert in_any_order(first[how]) == in_any_order(nested_loops(left, right, how))
    assert all(repr(each) == repr(first) for each in rest)


@pytest.mark.parametrize("grouped", ["left", "right"])
def test_a_side_that_is_already_partitioned_is_not_shuffled_again(grouped, tmp_path):
    left, right = sides()
    counts = from_files(tmp_path / "left", left).group_by(0).count()
    other = of_unknown_size(from_files(tmp_path / "right", right))
    counts = of_unknown_size(counts).distinct(0)
    pair, lists = (counts, other), (computed(counts), right)
    if grouped == "right":
        pair, lists = pair[::-1], lists[::-1]
    joins = {how: pair[0].join(pair[1], 0, how=how) for how in HOWS}
    assert f"no shuffle of the {grouped} side" in joins["outer"].explain()
    found = computed(joins, maps=2, reducers=3)
    assert repr(found) == repr(computed(joins, optimises=False, maps=1, reducers=1))
    for how in HOWS:
        assert in_any_order(found[how]) == in_any_order(nested_loops(*lists, how))


async def test_a_side_may_come_from_the_other(cluster, tmp_path):
    left, _ = sides()
    data = from_files(tmp_path / "in", left)
    both = data.union(data.filter(lambda record: record[0] == 1))
    joins = {"itself": both.join(data, 0), "few": of_unknown_size(data).join(data.limit(9), 0, how="left")}
    assert all("broadcast" in each.explain() for each in joins.values())
    result = await cluster.compute(joins, maps=3)
    ones = [record for record in left if record[0] == 1]
    assert list(result["itself"].records()) == nested_loops(left + ones, left, "inner")
    assert list(result["few"].records()) == nested_loops(left, left[:9], "left")


@pytest.mark.parametrize("small", [True, False])
def test_many_rows_in_many_blocks_with_hot_keys_on_both_sides(small, tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "_HELD_BYTES", 20_000)
    chance = random.Random(1)
    left = [(chance.randrange(3000), "left" * 25, n) for n in range(3000)]
    left += [(key, "", n) for n in range(3) for key in ("hot right", "hot")] + [("hot left", "l" * 99)] * 900
    right = [(chance.randrange(3000), "right" * 20, n) for n in range(3000)] + [
        ("hot left", n) for n in (0, 1)
    ]
    right += [("hot right", "r" * 99, n) for n in range(900)]
    by_key = defaultdict(list)
    for record in right:
        by_key[record[0]].append(record)
    expected = [(one, other) for one in left for other in by_key[one[0]] or [None]]
    other = from_files(tmp_path / "right", right)
    joined = of_unknown_size(from_files(tmp_path / "left", left)).join(
        other if small else of_unknown_size(other), 0, how="left"
    )
    found = computed(joined, maps=2, reducers=2, memory="512KB")
    assert found == computed(joined, maps=1, reducers=1)
    assert found == expected if small else in_any_order(found) == in_any_order(expected)


def test_a_broadcast_side_that_is_too_large_for_memory_gives_the_same(tmp_path):
    left, right = sides()
    right += [(f"{number:2000}", "long") for number in range(200)]
    one, other = of_unknown_size(from_files(tmp_path / "left", left)), from_files(tmp_path / "right", right)
    joins = {how: one.join(other, 0, how=how) for how in ("left", "semi", "anti")}
    expected = {how: nested_loops(left, right, how) for how in joins}
    joins["right"] = other.join(one, 0, how="right")
    expected["right"] = [pair[::-1] for pair in expected["left"]]
    with patch.object(operators, "merged", wraps=operators.merged) as merged:
        assert computed(joins, maps=1, memory="64KB") == expected
    assert merged.call_count == len(joins)


@pytest.mark.parametrize("small", [True, False])
async def test_a_side_of_several_joins_is_sent_once(cluster, small, tmp_path):
    links = from_files(tmp_path / "links", [(page, page * page % 20) for page in range(20)])
    links = links if small else of_unknown_size(links)
    pages = of_unknown_size(from_files(tmp_path / "pages", [(page, page) for page in range(20)]))
    for _ in range(3):
        pages = pages.join(links, 1, 0).map(lambda pair: (pair[0][0], pair[1][1]))
    assert pages.explain().count("right side ->") == 1
    result = await cluster.compute(pages, maps=2, reducers=3)
    assert sorted(result.records()) == [(page, page**8 % 20) for page in range(20)]


def test_each_match_has_its_own_copy(tmp_path):
    def marked(pair):
        pair[0][1].append("seen")
        pair[1][1].append("seen")
        return len(pair[0][1]), len(pair[1][1])

    data = from_files(tmp_path / "in", [("key", []) for _ in range(3)])
    assert computed(data.join(data, 0).map(marked)) == [(1, 1)] * 9


@pytest.mark.parametrize("small", [True, False])
async def test_text_against_numbers_is_an_error(cluster, small, tmp_path):
    texts = from_files(tmp_path / "texts", [{"day": 1, "id": str(n)} for n in range(20)])
    numbers = from_files(tmp_path / "numbers", [{"day": 1, "id": n or None} for n in range(20)])
    if not small:
        texts, numbers = of_unknown_size(texts), of_unknown_size(numbers)
    message = (
        r"join.* at test_joining.py.*key\[1\] is text on the left, such as '0', and numbers on the right"
    )
    with pytest.raises(mr.JobFailed, match=message):
        await cluster.compute(texts.join(numbers, ["day", "id"], how="left"), maps=3, reducers=2)


def test_wrong_arguments_are_refused_at_once():
    data = mr.read("in.txt")
    with pytest.raises(mr.UsageError, match=r"how= is one of 'inner'.*not 'full'"):
        data.join(data, 0, how="full")
    with pytest.raises(mr.UsageError, match="could never be equal"):
        data.join(data, ["a", "b"], ["a"])
