import os
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr import columns
from asyncmr.shuffle import external_sort, keys, spill
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.external_sort import ExternalSort
from asyncmr.shuffle.groups import GroupFinder, Groups
from asyncmr.shuffle.ordering import sort_order
from asyncmr.task.streams import blocks_of
from tests.oracle import exactly, grouped, key_kinds, rank, runs_of

SHAPES = {
    "random bytes": lambda rng: rng.randbytes(rng.randrange(12)),
    "zeros and ends": lambda rng: bytes(rng.choices([0, 1, 255], k=rng.randrange(20))),
    "only zeros": lambda rng: bytes(rng.randrange(700)),
    "few words": lambda rng: f"word{int(rng.paretovariate(1))}",
    "one word": lambda rng: "same",
    "user ids": lambda rng: f"u{rng.randrange(4000):08}",
    "urls": lambda rng: (
        f"https://example.org/{rng.choice('ab')}/shared/middle/part/{rng.randrange(9000)}.html"
    ),
    "long ties": lambda rng: "".join(rng.choice(["aaaaaaaaaaaaaaab", "aaaaaaaaaaaaaaaa"]) for _ in range(14)),
    "prefix past the last round": lambda rng: "p" * 600 + str(rng.random()),
    "non-ASCII": lambda rng: "".join(rng.choices("яé中\U0001f600z", k=rng.randrange(9))),
    "small integers": lambda rng: rng.randrange(-50, 50),
    "wide integers": lambda rng: rng.randrange(-(2**63), 2**63),
    "wide integers that differ late": lambda rng: rng.choice([-(2**62), 2**62]) + rng.randrange(3000),
}


@pytest.mark.parametrize("rows", [1, 200, 300, 12_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_column_sort_is_pythons_stable_sort(shape, rows):
    rng = random.Random(rows)
    values = [SHAPES[shape](rng) for _ in range(rows + 3)]
    column, values = pa.array(values)[3:], values[3:]
    assert sort_order(column).tolist() == sorted(range(rows), key=values.__getitem__)
    within = sorted(rng.randrange(1 + rows // 50) for _ in range(rows))
    expected = sorted(range(rows), key=lambda row: (within[row], values[row]))
    assert sort_order(column, np.array(within)).tolist() == expected


@pytest.mark.parametrize("shape", ["random bytes", "few words", "small integers"])
def test_stretches_of_equal_values_sort_like_any_others(shape):
    rng = random.Random(1)
    values = [value for _ in range(600) for value in [SHAPES[shape](rng)] * rng.randrange(1, 60)]
    assert sort_order(pa.array(values)).tolist() == sorted(range(len(values)), key=values.__getitem__)


def sorted_groups(pairs, folder, budget_bytes, block_rows, ranked=False):
    sort = ExternalSort(budget_bytes, f"{folder}/run-")
    for start in range(0, len(pairs), block_rows):
        for block in blocks_of(iter(pairs[start : start + block_rows])):
            sort.add(Block(block.keys, block.values, keys.from_column(block.values)) if ranked else block)
    group_finder = GroupFinder()
    groups = [(key, list(values)) for key, values in Groups(group_finder.group(sort.sorted()))]
    assert (group_finder.groups, group_finder.rows) == (len(groups), len(pairs))
    assert not os.listdir(folder)
    return groups, sort.runs_written


budgets = st.sampled_from([1, 6000, 2**20])


@pytest.mark.long
@given(runs_of(), budgets, st.integers(3, 20))
def test_any_pairs_group_as_in_plain_python(tmp_path_factory, pairs, budget_bytes, block_rows):
    groups, _ = sorted_groups(pairs, tmp_path_factory.mktemp("runs"), budget_bytes, block_rows)
    assert exactly(groups) == exactly(grouped(pairs))


@pytest.mark.long
@given(runs_of(st.just(st.sampled_from([1, 1.0, True, 2, "a"])), key_kinds), budgets, st.integers(3, 20))
def test_a_secondary_sort_is_stable_and_shows_the_first_key(
    tmp_path_factory, pairs, budget_bytes, block_rows
):
    groups, _ = sorted_groups(pairs, tmp_path_factory.mktemp("runs"), budget_bytes, block_rows, ranked=True)
    assert exactly(groups) == exactly([(key, sorted(values, key=rank)) for key, values in grouped(pairs)])


@pytest.mark.parametrize("shape", ["few words", "one word", "urls", "wide integers"])
def test_many_runs_merge_in_passes_of_bounded_fan_in(shape, tmp_path, monkeypatch):
    widths, merge = [], external_sort._merge
    monkeypatch.setattr(
        external_sort, "_merge", lambda runs, limit: widths.append(len(runs)) or merge(runs, limit)
    )
    rng = random.Random(1)
    pairs = [(SHAPES[shape](rng), number) for number in range(120_000)]
    groups, runs = sorted_groups(pairs, tmp_path, 2 * 2**20, 2000)
    assert groups == grouped(pairs)
    assert runs > 5
    assert len(widths) > 1
    assert max(widths) <= 4


def test_a_reducer_may_leave_values_unread():
    pairs = [(number // 9000, number) for number in range(30_000)]
    groups = Groups(GroupFinder().group(blocks_of(iter(pairs))))
    assert [(key, next(values)) for key, values in groups] == [(0, 0), (1, 9000), (2, 18_000), (3, 27_000)]


def test_a_failure_below_the_values_cannot_be_swallowed():
    def failing():
        yield from blocks_of(iter([("key", 1)] * 10_000))
        raise OSError("the disk broke")

    def swallow_errors():
        for _, values in Groups(GroupFinder().group(failing())):
            with pytest.raises(OSError, match="the disk broke"):
                sum(values)

    with pytest.raises(OSError, match="the disk broke"):
        swallow_errors()


def test_the_census_finds_the_hottest_keys_across_blocks():
    pairs = sorted(
        [("hot", 0)] * 9000 + [("warm", 0)] * 50 + [("mild", 0)] * 7 + [(str(n), 0) for n in range(6000)]
    )
    group_finder = GroupFinder()
    for _ in group_finder.group(blocks_of(iter(pairs))):
        pass
    assert group_finder.largest_groups() == [("hot", 9000), ("warm", 50), ("mild", 7)]


@pytest.mark.parametrize("damage", ["a flipped byte", "a cut between segments", "no file"])
def test_a_damaged_spill_file_is_never_read_as_data(damage, tmp_path):
    path = tmp_path / "spill"
    segments = spill.append(str(path), blocks_of((n, n) for n in range(6000)), source=7)
    assert [n for block in spill.read(segments) for n in columns.records(block.values)] == list(range(6000))
    data = bytearray(path.read_bytes())
    data[-100] ^= damage == "a flipped byte"
    path.write_bytes(data[: segments[-1].offset] if damage == "a cut between segments" else data)
    if damage == "no file":
        path.unlink()
    with pytest.raises(spill.DamagedSegment):
        list(spill.read(segments))
    assert spill.damaged(segments) == {7}
