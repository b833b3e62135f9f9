"""`mr.Job`'s own checks, its types, and `mr.testing`."""

import asyncio
import dataclasses
import functools
from unittest.mock import Mock

import pytest
from mypy import api as mypy

import asyncmr as mr
from tests.fleet import ROOT, WORKLOADS
from tests.user import write


def words(line):
    mr.increment("lines")
    for word in line.split():
        yield word, 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mapper": words}, "no argument mapper="),
        ({"map": "words"}, "needs a function"),
        ({"map": words, "map_split": words}, "only one of"),
        ({"map_split": asyncio.sleep}, "only map and reduce"),
        ({"reduce": sum}, r"use mr\.sum"),
        ({"combine": mr.sum}, "needs a reduce"),
        ({"reduce": mr.sum, "combine": mr.max}, "its own combiner"),
        ({"reduce": mr.values, "combine": mr.count}, "cannot be a combiner"),
        ({"reduce": mr.sum, "reducers": 0}, "at least 1"),
        ({"reduce": mr.sum, "partition": "range"}, r"mr\.by_range"),
        ({"read": mr.csv}, r"call it, as in read=mr\.csv\(\)"),
        ({"map": lambda key, value: None}, r"takes \(key, value\), but is called with \(record\)"),
        ({"reduce": words}, r"reduce=words takes \(line\), but is called with \(key, values\)"),
        ({"reduce": mr.sum, "partition": lambda key: 0}, r"called with \(key, reducers\)"),
        ({"write": mr.documents()}, r"needs an mr\.Writer"),
    ],
)
def test_a_wrong_job_is_refused_where_it_is_made(given, message):
    with pytest.raises(mr.UsageError, match=message):
        mr.Job(**given)


def test_a_function_may_have_arguments_that_something_else_supplies():
    def tagged(tag, line, times=1):
        return [tag + line] * times

    decorated = functools.wraps(tagged)(lambda line: tagged("#", line))
    for function in (decorated, functools.partial(tagged, "#")):
        assert mr.testing.run(mr.Job(map=function), ["a"]) == ["#a"]
    assert mr.testing.run(mr.Job(map=max), [[[1], [2]]]) == [2]


def test_a_sequential_run_cuts_its_tasks_for_the_slots_given(here):
    write({"in.txt": "a\n" * 10_000})
    assert len(mr.run(mr.Job(), "in.txt", "out", sequential=True, slots=3).files) == 3


def test_a_job_is_frozen_and_generic():
    job = mr.Job[str, int](map=words, reduce=mr.sum)
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.map = None
    assert dataclasses.replace(job, reducers=2) == mr.Job(map=words, reduce=mr.sum, reducers=2)


@pytest.mark.long
def test_mypy_rejects_functions_that_disagree_and_accepts_every_workload(here, monkeypatch):
    source = """
        from collections.abc import AsyncIterator, Iterator
        def words(line: str) -> Iterator[tuple[str, int]]: yield line, 1
        async def fetched(line: str) -> AsyncIterator[tuple[str, int]]: yield line, 1
        def total(key: str, values: Iterator[int]) -> Iterator[tuple[str, int]]: yield key, sum(values)
        def joined(key: str, values: Iterator[str]) -> Iterator[str]: yield "".join(values)
        def by_number(key: int, values: Iterator[int]) -> Iterator[int]: yield key
        mr.Job(map=words, combine=total, reduce=total)
        mr.Job(map=fetched, reduce=total)
        mr.Job(map=words, reduce=joined)  # wrong
        mr.Job(map=fetched, reduce=joined)  # wrong
        mr.Job(map=words, reduce=by_number)  # wrong
        mr.Job(map=words, combine=joined, reduce=total)  # wrong
        mr.Job(map=str.split, reduce=mr.sum)  # wrong
        from typing import assert_type
        async def size(line: str) -> int: return len(line)
        lines = mr.items(["a b"])
        counts = lines.flat_map(str.split).filter(bool).group_by().count()
        assert_type(counts.top(3, key=1).collect(), list[tuple[str, int]])
        assert_type(lines.map(size).split(bool)[0].sort().head(), list[int])
        assert_type(lines.try_map(len)[0].union(lines).distinct(), mr.Dataset[int | str])
        assert_type(next(iter(lines.join(counts, None, 0, how="left"))), tuple[str, tuple[str, int] | None])
        assert_type(lines.join(counts, None, 0, how="anti").persist(), mr.Dataset[str])
        assert_type(lines.group_by(str.lower).reduce(joined), mr.Dataset[str])
        lines.map(len).map(str.upper)  # wrong
        counts.map(lambda pair: pair[1].upper())  # wrong
        counts.sort(str.lower)  # wrong
        lines.group_by(len).reduce(joined)  # wrong"""
    write({"typed.py": source})
    lines = (here / "typed.py").read_text().splitlines()
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    flags = [f"--config-file={ROOT}/pyproject.toml", f"--cache-dir={ROOT}/.mypy_cache/tests"]
    report, _, _ = mypy.run([*flags, "--follow-imports=silent", "typed.py", str(WORKLOADS)])
    faulted = {tuple(line.split(":")[:2]) for line in report.splitlines() if ": error:" in line}
    assert faulted == {("typed.py", str(n)) for n, line in enumerate(lines, 1) if "# wrong" in line}, report


def test_testing_runs_a_job_on_a_list():
    output = mr.testing.run(mr.Job(map=words, reduce=mr.sum), iter(["b a", "a"]))
    assert (output, output.counters["lines"], output.counters["absent"]) == ([("a", 2), ("b", 1)], 2, 0)
    assert mr.testing.run(mr.Job(map=words, reduce=mr.sum), []) == []


async def test_testing_takes_every_kind_of_map_even_under_a_running_loop():
    async def later(number):
        await asyncio.sleep(0)
        return [number + 1]

    assert mr.testing.run(mr.Job(map=later), [1, 2]) == [2, 3]
    assert mr.testing.run(mr.Job(map_split=lambda numbers: [sum(numbers)]), [1, 2, 3, 4], maps=2) == [3, 7]
    columns = mr.Job(map_batches=lambda batch: (batch["k"], batch["v"]), reduce=mr.max)
    assert mr.testing.run(columns, [{"k": "a", "v": 1}, {"k": "a", "v": 5}]) == [("a", 5)]
    sides = [mr.Input([1], map=lambda n: [("k", n)]), mr.Input([("k", "x")])]
    assert mr.testing.run(mr.Job(reduce=mr.values), sides) == [1, "x"]


def test_testing_lets_functions_call_mocks():
    service = Mock(return_value="answer")
    assert mr.testing.run(mr.Job(map=lambda line: [service(line)]), ["question"]) == ["answer"]
    service.assert_called_once_with("question")


def test_testing_names_the_record_that_fails():
    with pytest.raises(mr.JobFailed, match=r"record 2: 0\n(?s:.*)ZeroDivisionError"):
        mr.testing.run(mr.Job(map=lambda number: [1 / number]), [1, 0])


def test_a_function_can_be_called_outside_a_job():
    assert list(words("a")) == [("a", 1)]
    with pytest.raises(mr.UsageError, match="only inside"):
        mr.current_task()
