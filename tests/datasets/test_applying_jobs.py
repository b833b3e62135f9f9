"""`apply(job)` gives what the job gives."""

import asyncio

import pyarrow.compute as pc
import pytest

import asyncmr as mr
from tests.datasets.running import LAYOUTS, computed

LINES = [f"w{n * n % 17} w{n % 5} {n}" for n in range(60)]


def words(line):
    for place, word in enumerate(line.split()):
        yield word, place


async def words_later(line):
    await asyncio.sleep(0)
    return list(words(line))


def words_of_all(lines):
    for line in lines:
        yield from words(line)


def lengths(batch):
    return batch, pc.utf8_length(batch)


def listed(key, values):
    yield key, list(values)


async def listed_later(key, values):
    yield key, list(values)


def added(key, values):
    yield key, sum(values)


def by_length(key, reducers):
    return len(key) % reducers


JOBS = {
    "map": mr.Job(map=words),
    "fold": mr.Job(map=words, reduce=mr.count),
    "combine": mr.Job(map_split=words_of_all, combine=added, reduce=added),
    "batches": mr.Job(map_batches=lengths, reduce=mr.max),
    "async": mr.Job(map=words_later, reduce=listed_later, sort_values=lambda place: -place),
    "ranges": mr.Job(map=words, reduce=listed, partition=mr.by_range),
    "parts": mr.Job(map=words, reduce=listed, partition=by_length, reducers=3),
}
IN_THE_JOBS_ORDER = ["map", "ranges", "parts"]


def test_each_feature_of_a_job_works_and_the_order_is_the_same_at_any_layout(tmp_path):
    (path := tmp_path / "in.txt").write_text("\n".join(LINES))

    async def as_jobs():
        async with mr.Cluster.sequential() as cluster:
            return {name: list((await cluster.run(job, path)).records()) for name, job in JOBS.items()}

    expected = asyncio.run(as_jobs())
    applied = {name: mr.read(path).map(str.strip).apply(job).map(list) for name, job in JOBS.items()}
    first, *rest = (computed(applied, **layout) for layout in LAYOUTS)
    assert all(each == first for each in rest)
    for name, records in expected.items():
        order = list if name in IN_THE_JOBS_ORDER else sorted
        assert order(map(tuple, first[name])) == order(records)


def test_a_failing_reduce_is_named_with_its_line_and_key(tmp_path):
    def failing(key, values):
        yield 1 / (key != "w4")

    (path := tmp_path / "in.txt").write_text("w3 w4")
    applied = mr.read(path).apply(mr.Job(map=words, reduce=failing))
    with pytest.raises(mr.JobFailed, match=r"w4.*apply\(reduce=failing\) at test_applying_jobs.py, line"):
        computed(applied)
    assert computed(applied, skip_bad_records=1) == [1]


def test_a_record_that_is_not_a_pair_is_put_down_to_the_job():
    with pytest.raises(mr.JobFailed, match=r"apply\(reduce=.*test_applying_jobs.py, line \d+: it gave 3"):
        computed(mr.items([1]).apply(mr.Job(map=lambda _: [3], reduce=mr.sum)))


def test_what_is_not_a_job_is_refused():
    with pytest.raises(mr.UsageError, match=r"apply needs an mr\.Job"):
        mr.read("in.txt").apply(words)
