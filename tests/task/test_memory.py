"""Promise 6, counted in the allocators so that it does not depend on the machine."""

import pytest

import asyncmr as mr
from tests.allocations import with_peak_bytes

BUDGET_BYTES = 4 * 2**20
# One batch of Python objects at each end, and a writer's buffer.
BASE_BYTES = 6 * 2**20
RECORD_BYTES = 2**19


def one_key(_):
    for number in range(20_000):
        yield "key", f"{number:04000}"


def distinct_keys(_):
    for number in range(20_000):
        yield f"{number * 7919 % 20_000:04000}", number


def tiny_then_huge(_):
    yield from ((number, "x") for number in range(10_000))
    yield from ((-number, f"{number}".ljust(RECORD_BYTES)) for number in range(160))


def huge_keys(_):
    yield from ((str(number), 1) for number in range(10_000))
    yield from ((f"{number}".ljust(RECORD_BYTES), 1) for number in range(160))


def pickled_values(_):
    for number in range(4000):
        yield number % 3, {"text": f"{number:020000}"}


def many_short_texts(_):
    for number in range(9000):
        yield number, tuple(f"{number + place:060}" for place in range(24))


def huge_integers(_):
    for number in range(4000):
        yield number, (1 << 80_000) + number


def counted(key, values):
    mr.increment("values", sum(1 for _ in values))


@pytest.mark.parametrize(
    ("mapper", "more"),
    [
        (one_key, {}),
        (one_key, {"sort_values": True}),
        (distinct_keys, {}),
        (distinct_keys, {"combine": mr.sum}),
        (tiny_then_huge, {}),
        (huge_keys, {"combine": mr.sum}),
        (pickled_values, {}),
        (huge_integers, {}),
        (many_short_texts, {}),
    ],
)
@pytest.mark.long
def test_twenty_times_the_budget_passes_through_it(mapper, more):
    job = mr.Job(map=mapper, reduce=counted, **more)
    mr.testing.run(mr.Job(reduce=mr.sum), [(1, 1)])  # So that imports are not counted.
    counters, peak_bytes = with_peak_bytes(
        lambda: mr.testing.run(job, ["one record"], reducers=1, memory=BUDGET_BYTES).counters
    )
    assert counters["values"] == counters["map_output_records"] >= 4000
    assert peak_bytes < BUDGET_BYTES + BASE_BYTES + 4 * RECORD_BYTES
