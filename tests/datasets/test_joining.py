"""Joins of datasets, against nested loops, in each way that the two sides can meet."""

import random
from datetime import date

import pytest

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
