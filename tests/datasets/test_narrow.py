"""The operators that need no other task's records, against plain Python."""

import asyncio

import pytest

from tests.datasets.running import LAYOUTS, computed, from_files

ROWS = [{"n": n, "words": ["a", "b", "c"][: n % 4]} for n in range(60)]


def awaited(function):
    async def call(record):
        await asyncio.sleep(0.001 if len(repr(record)) % 3 == 0 else 0)
        return function(record)

    return call


def as_it_is(function):
    return function


@pytest.mark.parametrize("form", [as_it_is, awaited])
@pytest.mark.parametrize(("layout", "optimises"), [(LAYOUTS[0], False), (LAYOUTS[1], True)])
def test_each_operator_gives_what_plain_python_does(tmp_path, form, layout, optimises):
    rows = from_files(tmp_path / "in", ROWS)
    odd, even = rows.split(form(lambda row: row["n"] % 2))
    quotients, failures = rows.try_map(form(lambda row: {1: 6, 2: 3, 3: 2}[len(row["words"])]))
    got = computed(
        {
            "chain": rows.filter(form(lambda row: row["words"])).map(form(lambda row: (row["n"], 1.0))),
            "words": rows.flat_map(form(lambda row: tuple(row["words"]) or None)),
            "both": even.union(odd, even),
            "quotients": quotients,
            "failures": failures,
            "numbers": rows.map_split(lambda rows: (row["n"] for row in rows)),
        },
        optimises,
        **layout,
    )
    error = "KeyError: 0"
    assert got == {
        "chain": [(row["n"], 1.0) for row in ROWS if row["words"]],
        "words": [word for row in ROWS for word in row["words"]],
        "both": ROWS[::2] + ROWS[1::2] + ROWS[::2],
        "quotients": [6 // len(row["words"]) for row in ROWS if row["words"]],
        "failures": [{"record": row, "error": error} for row in ROWS[::4]],
        "numbers": list(range(60)),
    }
