"""`mr.by_range` makes even partitions however the keys lie in the input."""

import random

import pytest

import asyncmr as mr

ROWS, REDUCERS = 200_000, 16


def mixed(chance):
    return [chance.random() for _ in range(ROWS)]


def skewed(chance):
    return [chance.random() ** 6 for _ in range(ROWS)]


def ascending(chance):
    return sorted(mixed(chance))


def mixed_with_a_narrow_stretch(chance):
    keys = mixed(chance)
    keys[ROWS // 3 : ROWS // 2] = [0.5 + key / 1000 for key in keys[ROWS // 3 : ROWS // 2]]
    return keys


async def sort(tmp_path, keys):
    """The largest partition over the mean, and the share of the input that was mapped for the sample."""
    (tmp_path / "in").write_text("".join(f"{key:.15f}\n" for key in keys))
    calls = []

    def keyed(lines):
        calls.append(len(lines))
        return lines, None

    job = mr.Job(map_batches=keyed, reduce=mr.values, partition=mr.by_range)
    async with mr.Cluster.sequential() as cluster:
        await cluster.run(job, tmp_path / "in", tmp_path / "out", reducers=REDUCERS)
    sizes = [path.stat().st_size for path in (tmp_path / "out").glob("part-*")]
    return max(sizes) * REDUCERS / sum(sizes), sum(calls) / ROWS - 1


@pytest.mark.parametrize("layout", [mixed, skewed, ascending, mixed_with_a_narrow_stretch])
async def test_partitions_are_even_and_mixed_input_is_sampled_less(tmp_path, layout):
    largest, sampled = await sort(tmp_path, layout(random.Random(1)))
    assert largest < 1.3
    assert 0.02 < sampled < 0.06 if layout in (mixed, skewed) else sampled > 0.09
