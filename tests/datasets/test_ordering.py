"""limit, sample, sort, top, shuffle and repartition, against plain Python."""

import heapq
import random
from datetime import date
from operator import itemgetter

import pytest

from asyncmr.shuffle import key_rule
from tests.datasets.running import LAYOUTS, computed, from_files

KEYS = [None, -1, 0, 0.0, True, 1, 2.5, 2**70, "", "a", "a\0", "a\0b", "ab", b"a", (), ("a",), ("a", 1)]
KEYS += [("a\0", 0), date(2020, 1, 1)]
WAYS = [*((True, layout) for layout in LAYOUTS), (False, LAYOUTS[1])]


def rows(count=300):
    chance = random.Random(count)
    return [{"n": n, "few": chance.randrange(9), "any": chance.choice(KEYS)} for n in range(count)]


def by_the_key_rule(row):
    return key_rule.encode(row["any"])


@pytest.mark.parametrize(("optimises", "layout"), WAYS)
def test_each_operator_gives_what_plain_python_gives(optimises, layout, tmp_path):
    records = rows()
    data, few = from_files(tmp_path / "in", records), itemgetter("few")
    cases = {
        "none": (data.limit(0), []),
        "some": (data.limit(170), records[:170]),
        "all": (data.limit(10**30), records),
        "up": (data.sort("any"), sorted(records, key=by_the_key_rule)),
        "down": (data.sort("any", reverse=True), sorted(records, key=by_the_key_rule, reverse=True)),
        "top": (data.top(50, lambda row: row["few"]), heapq.nlargest(50, records, few)),
        "no_top": (data.top(0, "few"), []),
        "least": (data.sort("few").limit(40).limit(45), sorted(records, key=few)[:40]),
        "again": (data.sort("n", True).sort("few"), sorted(records, key=lambda row: (row["few"], -row["n"]))),
        "parts": (data.repartition(7), records),
    }
    found = computed({name: case[0] for name, case in cases.items()}, optimises, **layout)
    assert repr(found) == repr({name: case[1] for name, case in cases.items()})
