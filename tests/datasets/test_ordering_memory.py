"""Joins and `top` hold their budget, as the kernel counts it, however much they have to look at."""

import pytest

import asyncmr as mr
from tests.task.test_slot_memory import BUDGET_BYTES, MB, Measuring

pytestmark = pytest.mark.long

BASE_BYTES = 128 * MB
ROWS = 150_000


def hot(_):
    return (("hot", f"{number:01000}") for number in range(ROWS))


def few(_):
    return [("hot", 0), ("hot", 1)]


def large(_):
    return (("hot", str(number) * 24 * MB) for number in range(4))


def spread(_):
    return ((number, f"{number:01000}") for number in range(ROWS))


def small_at_first_sight(seed):
    """`map` is taken to keep the size of its input."""
    return seed.flat_map(lambda _: range(ROWS)).limit(ROWS).map(lambda n: (n, f"{n:01000}"))


CASES = {
    "a hot left key": (lambda seed: seed.flat_map(hot).join(seed.flat_map(few), 0), 2 * ROWS),
    "a hot right key": (lambda seed: seed.flat_map(few).join(seed.flat_map(hot), 0), 2 * ROWS),
    "a hot key that is alone": (
        lambda seed: seed.flat_map(few).join(seed.flat_map(hot), str, 0, how="outer"),
        ROWS + 2,
    ),
    "a large broadcast": (lambda seed: seed.flat_map(few).join(small_at_first_sight(seed), 1, 0), 2),
    "a large top": (lambda seed: seed.flat_map(few).flat_map(spread).top(100_000, 0), 100_000),
    "large records": (lambda seed: seed.flat_map(few).join(seed.flat_map(large), 0), 8),
}


@pytest.mark.parametrize("case", CASES)
async def test_memory_holds(case, tmp_path, monkeypatch):
    monkeypatch.setattr("asyncmr.plan.nodes.ordering._GUESSED_RECORD_BYTES", 1)
    (tmp_path / "seed").write_text("one record\n")
    build, records = CASES[case]
    dataset = build(mr.read(tmp_path / "seed"))
    assert ("broadcast" in dataset.explain()) == ("broadcast" in case)
    async with mr.Cluster.local(slots=1, reducers=1, memory=BUDGET_BYTES, no_backups=True) as cluster:
        result = await cluster.compute(dataset.to(Measuring()), tmp_path / "out")
    assert result.counters["records"] == records
    record_bytes = 24 * MB if case == "large records" else 0
    assert result.counters["peak bytes"] < BUDGET_BYTES + BASE_BYTES + 3 * record_bytes
