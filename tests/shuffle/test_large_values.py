"""Large values take paths of their own. With "large" set very low, those must give what the usual ones do."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asyncmr as mr
from asyncmr.shuffle.large_values import LargeValues
from asyncmr.task import spool
from tests.oracle import exactly, grouped, key_kinds, rank, runs_of

layouts = st.fixed_dictionaries({"maps": st.integers(1, 3), "memory": st.sampled_from(["1KB", "8MB"])})
few_keys = st.sampled_from([st.sampled_from("ab"), st.sampled_from([1, 1.0, True, 2, None])])
whole_jobs = settings(max_examples=20)


@contextmanager
def large_from(size_bytes):
    """Gives the mock that counts the values parked."""
    with (
        patch("asyncmr.shuffle.block.LARGE_VALUE_BYTES", size_bytes),
        patch("asyncmr.task.sinks.shuffling.LARGE_VALUE_BYTES", size_bytes),
        patch("asyncmr.task.combining._PIECE_BYTES", size_bytes),
        patch.object(LargeValues, "set_aside", autospec=True, side_effect=LargeValues.set_aside) as set_aside,
    ):
        yield set_aside


def listed(key, values):
    yield key, list(values)


@pytest.mark.long
@whole_jobs
@given(runs_of(few_keys, key_kinds), layouts, st.booleans(), st.integers(0, 100))
def test_large_values_keep_their_place(pairs, layout, sort_values, place):
    pairs.insert(place, (1.0, "large" * 20))
    with large_from(60) as set_aside:
        output = mr.testing.run(mr.Job(reduce=listed, sort_values=sort_values), pairs, reducers=1, **layout)
        copied = mr.testing.run(mr.Job(reduce=mr.values), pairs, reducers=1, **layout)
    groups = grouped(pairs)
    assert set_aside.call_count >= 2
    assert exactly(copied) == exactly([value for _, values in groups for value in values])
    if sort_values:
        groups = [(key, sorted(values, key=rank)) for key, values in groups]
    assert exactly(output) == exactly(groups)


@pytest.mark.long
@whole_jobs
@given(runs_of(few_keys, st.just(st.lists(st.integers(0, 9), max_size=12))), layouts)
def test_large_values_and_totals_are_folded_in_order(pairs, layout):
    with large_from(60):
        sums = mr.testing.run(mr.Job(reduce=mr.sum), pairs, reducers=1, **layout)
        greatest = mr.testing.run(mr.Job(reduce=mr.max), pairs, reducers=1, **layout)
    groups = grouped(pairs)
    assert exactly(sums) == exactly([(key, [n for each in lists for n in each]) for key, lists in groups])
    assert exactly(greatest) == exactly([(key, max(lists)) for key, lists in groups])


def test_a_fold_that_fails_on_a_large_value_names_its_key():
    with large_from(60), pytest.raises(mr.JobFailed, match=r"(?s)the key: 'b'.*cannot add str"):
        mr.testing.run(mr.Job(reduce=mr.sum), [("a", 1), ("b", 1), ("b", "large" * 20), ("c", 1)], reducers=1)


def test_a_spool_gives_large_and_small_values_in_order_to_readers_that_overlap():
    large = "x" * (spool.MEMORY_BYTES + 1)
    values = [large, 1, {"a": large}, large + "y", *["z" * 1000] * 300, large, 2]
    kept = spool.Spool(values)
    assert list(zip(kept, kept, strict=True)) == list(zip(values, values, strict=True))
