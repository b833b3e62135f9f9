"""Awkward inputs, keys and values, through real jobs."""

import bz2
import gzip
import math
import os
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import asyncmr as mr
from tests.user import write


async def read(cluster, data, name="in.txt", reader=None, **keywords):
    Path(name).write_bytes(data)
    return list((await cluster.run(mr.Job(read=reader or mr.lines()), name, **keywords)).records())


async def shuffled(cluster, pairs, reducers=1, reduce=lambda key, values: [(key, list(values))], **job):
    """`pairs` takes a record for each, so they come from several map tasks."""
    write({"numbers": "".join(f"{number}\n" for number in range(len(pairs)))})
    made = mr.Job(map=lambda line: [pairs[int(line)]], reduce=reduce, **job)
    return await cluster.run(made, "numbers", maps=3, reducers=reducers)


@pytest.mark.parametrize(
    ("data", "reader", "records"),
    [
        ("é\r\n\r\n語x\rlong line\nend".encode(), mr.lines(), ["é", "", "語x", "long line", "end"]),
        ("a\u2028b\fc\n".encode(), mr.lines(), ["a\u2028b\fc"]),
        (b"\xef\xbb\xbfa\na\n", mr.lines(), ["a", "a"]),
        (b'k,v\n1,"x\ny"\n', mr.csv(), [{"k": "1", "v": "x\ny"}]),
    ],
)
async def test_each_record_comes_once_down_to_one_byte_a_task(cluster, data, reader, records):
    for maps in (1, 2, 5, len(data)):
        assert await read(cluster, data, reader=reader, maps=maps) == records


async def test_every_member_of_a_compressed_file_is_read_and_a_cut_one_is_named(cluster):
    for name, compress in (("in.gz", gzip.compress), ("in.bz2", bz2.compress)):
        assert await read(cluster, compress(b"a\n") + compress(b"b\n"), name, maps=4) == ["a", "b"]
    whole = gzip.compress("\n".join(map(str, range(10_000))).encode())
    with pytest.raises(mr.JobFailed, match=r"cut\.gz"):
        await read(cluster, whole[: len(whole) // 2], "cut.gz", skip_bad_records=10)


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
async def test_another_encoding_is_an_error_until_it_is_named(cluster, encoding):
    data = "café\nthé\n".encode(encoding)
    with pytest.raises(mr.JobFailed, match=r"in\.txt(?s:.*)encoding="):
        await read(cluster, data)
    assert await read(cluster, data, reader=mr.lines(encoding=encoding), maps=3) == ["café", "thé"]


@pytest.mark.parametrize("partition", [None, mr.by_range])
async def test_markers_are_ignored_and_empty_inputs_give_complete_empty_outputs(cluster, partition):
    write({"in/_SUCCESS": "x\n", "in/.hidden": "x\n", "in/empty.txt": ""})
    job = mr.Job(map=lambda line: [(line, 1)], reduce=mr.sum, partition=partition)
    first = await cluster.run(job, "in", "first", reducers=2)
    assert len(first.files) == 2
    for number, source in enumerate(["in", first, "first", await cluster.run(job, "in")]):
        result = await cluster.run(mr.Job(), source, f"out{number}")
        assert (list(result.records()), result.counters["map_input_records"]) == ([], 0)
        assert os.path.exists(f"out{number}/_SUCCESS")


@pytest.mark.parametrize("reducers", [1, 5])
async def test_keys_follow_one_rule(cluster, reducers):
    point = namedtuple("Point", "x y")(1, 2)
    keys = [1.0, "b", math.nan, None, True, point, np.int64(7), "a", 7, float("nan"), 1, (1, 2)]
    result = await shuffled(cluster, [(key, place) for place, key in enumerate(keys)], reducers)
    groups = [repr(group) for group in result.records()]
    expected = [
        "(None, [3])",
        "(1.0, [0, 4, 10])",
        "(7, [6, 8])",
        "(nan, [2, 9])",
        "('a', [7])",
        "('b', [1])",
    ]
    expected.append("((1, 2), [5, 11])")
    assert groups == expected if reducers == 1 else sorted(groups) == sorted(expected)


@pytest.mark.parametrize(("order", "expected"), [(True, [2, 9, 10]), (str, [10, 2, 9]), (False, [9, 10, 2])])
async def test_sort_values(cluster, order, expected):
    result = await shuffled(cluster, [(0, 9), (0, 10), (0, 2)], sort_values=order)
    assert list(result.records()) == [(0, expected)]


async def test_a_dict_that_is_changed_and_yielded_again_is_three_values(cluster):
    def changing(_):
        value = {}
        for value["n"] in range(3):
            yield 0, value

    write({"in.txt": "\n"})
    result = await cluster.run(mr.Job(map=changing, reduce=mr.values), "in.txt")
    assert list(result.records()) == [{"n": 0}, {"n": 1}, {"n": 2}]


@pytest.mark.long
@pytest.mark.parametrize("reducers", [128, 129, 256, 257])
async def test_every_record_arrives_at_any_number_of_reducers(here, reducers):
    pairs = [(key, 1) for key in range(300)]
    async with mr.Cluster.sequential() as cluster:
        result = await shuffled(cluster, pairs, reducers, mr.sum, partition=lambda key, count: key % count)
        assert (len(result.files), sorted(result.records())) == (reducers, pairs)


async def test_there_may_be_more_reducers_than_keys(cluster):
    result = await shuffled(cluster, [("b", 1), ("a", 1)], 9, mr.sum, partition=mr.by_range)
    assert (len(result.files), list(result.records())) == (9, [("a", 1), ("b", 1)])
