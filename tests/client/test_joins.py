import random
import subprocess
import sys
import tracemalloc

import pytest

import asyncmr as mr
from tests.user import write


def nested_loops(left, right, how):
    rows = [(key, (one, other)) for key, one in left for same, other in right if key == same]
    if how != "inner":
        rows += [(key, (one, None)) for key, one in left if key not in dict(right)]
    if how == "outer":
        rows += [(key, (None, other)) for key, other in right if key not in dict(left)]
    return rows


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
async def test_a_join_gives_what_nested_loops_give(cluster, how):
    chance = random.Random(how)
    left = [(chance.randrange(40), f"left {number}") for number in range(150)]
    right = [(chance.randrange(20, 60), [number]) for number in range(100)]
    write({"left.csv": "key,value\n" + "".join(f"{key},{value}\n" for key, value in left), "seed": "\n"})
    rows = mr.Input("left.csv", read=mr.csv(), map=lambda row: [(int(row["key"]), row["value"])])
    earlier = await cluster.run(mr.Job(map=lambda _: right[:50]), "seed")
    rest = mr.Input("seed", map=lambda _: right[50:])
    joined = await mr.join(cluster, rows, [earlier, rest], how=how, maps=5, reducers=3)
    assert sorted(joined.records(), key=repr) == sorted(nested_loops(left, right, how), key=repr)


@pytest.mark.long
@pytest.mark.parametrize("huge", ["left", "right"])
async def test_one_key_may_be_larger_than_memory_on_either_side(here, huge):
    count, size = 600, 50_000
    write({"seed": "\n"})
    many = mr.Input("seed", map=lambda _: (("key", f"{number:{size}}") for number in range(count)))
    few = mr.Input("seed", map=lambda _: [("key", "0"), ("key", "1")])
    async with mr.Cluster.sequential(memory="2MB") as cluster:
        await mr.join(cluster, few, few)  # Imports are not part of the measure.
        tracemalloc.start()
        try:
            joined = await mr.join(cluster, *((many, few) if huge == "left" else (few, many)))
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        pairs = [(int(one), int(other)) for _, (one, other) in joined.records()]
    expected = [(number, other) for number in range(count) for other in (0, 1)]
    assert sorted(pair if huge == "left" else pair[::-1] for pair in pairs) == expected
    assert peak_bytes < count * size / 3


async def test_a_wrong_join_says_what_is_wrong(cluster):
    write({"in.txt": "ab\n"})

    def bare(line):
        yield line

    with pytest.raises(mr.UsageError, match="'inner', 'left' or 'outer'"):
        await mr.join(cluster, "in.txt", "in.txt", how="right")
    with pytest.raises(mr.JobFailed, match=r"map function bare.*pair"):
        await mr.join(cluster, mr.Input("in.txt", map=bare), mr.Input("in.txt", map=bare))


def test_the_client_of_a_join_needs_neither_numpy_nor_arrow():
    code = "import sys, asyncmr; asyncmr.join; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "asyncmr.api.joins" in imported and not {"numpy", "pyarrow"} & set(imported)
