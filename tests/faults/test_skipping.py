"""`--skip-bad-records` leaves out exactly the guilty records, and all that they had yielded or counted."""

import asyncio
import json
import os
from dataclasses import replace
from itertools import islice

import pytest

import asyncmr as mr
from tests.faults.trail import ids_job
from tests.fleet import output_lines

BAD = ["000000", "000041", "000042", "000199"]


def raising(line):
    if line in BAD:
        raise ValueError(f"cannot stand {line}")


def crashing(line):
    if line in BAD:
        os.abort()


def jobs(judge):
    def passing(line):
        mr.increment("seen")
        yield line, line
        judge(line)

    async def passing_later(line):
        await asyncio.sleep(0)
        return list(passing(line))

    def batch(lines):
        for line in lines.to_pylist():
            list(passing(line))
        return lines, lines

    def split(lines):
        for line in lines:
            yield from passing(line)

    def keyed(line):
        yield line, line

    def reducing(key, values):
        return (line for line, _ in passing(key))

    async def reducing_later(key, values):
        return list(reducing(key, values))

    return {
        "map": mr.Job(map=passing, reduce=mr.values),
        "map only": mr.Job(map=lambda line: reducing(line, ())),
        "async map": mr.Job(map=passing_later, reduce=mr.values),
        "map_batches": mr.Job(map_batches=batch, reduce=mr.values),
        "map_split": mr.Job(map_split=split, reduce=mr.values),
        "reduce": mr.Job(map=keyed, reduce=reducing),
        "async reduce": mr.Job(map=keyed, reduce=reducing_later),
    }


def skipped(case):
    return [json.loads(line) for line in (case.out / "_skipped.jsonl").read_text().splitlines()]


@pytest.mark.long
@pytest.mark.parametrize("judge", [raising, crashing])
@pytest.mark.parametrize("kind", jobs(None))
def test_exactly_the_guilty_records_are_skipped_and_saved(kind, judge, steady, case):
    job = jobs(judge)[kind]
    result = case.start(steady, 2, 2 * bool(job.reduce), job=job, skip_bad_records=len(BAD)).future.result(
        120
    )
    assert sorted(output_lines(case.out)) == [line for line in case.ids if line not in BAD]
    assert (result.counters["seen"], result.counters["skipped_records"]) == (200 - len(BAD), len(BAD))
    rows = sorted(skipped(case), key=lambda row: row["record"])
    assert [row["record"] for row in rows] == list(map(repr, BAD))
    assert all(("cannot stand" if judge is raising else "SIGABRT") in row["traceback"] for row in rows)
    if "reduce" not in kind:
        assert rows[1]["file"] == f"{case.input}/000.txt" and rows[1]["position"].endswith("line 42")


@pytest.mark.long
@pytest.mark.parametrize("judge", [raising, crashing])
def test_one_bad_record_too_many_in_the_whole_job_fails_it(judge, steady, case):
    error = case.start(steady, 2, 2, job=jobs(judge)["map"], skip_bad_records=len(BAD) - 1).error()
    assert "more bad records than the 3 allowed" in error


def test_it_is_off_by_default_and_the_error_offers_it(steady, case):
    error = case.start(steady, 1, 1, job=jobs(raising)["map"]).error()
    assert "cannot stand 000000" in error and "--skip-bad-records" in error


def test_a_record_that_fails_once_is_not_skipped(steady, case):
    trail = case.trail

    def flaky(line):
        mr.increment("mapped")
        if line == "000007" and trail.is_first("failure"):
            raise OSError("a passing fault")
        yield line

    result = case.start(steady, 1, 0, job=mr.Job(map=flaky), skip_bad_records=5).check()
    assert result.counters["skipped_records"] == 0 and not trail.is_first("failure")


@pytest.mark.long
def test_a_record_on_which_the_task_hangs_is_skipped(steady, case):
    def stuck(line):
        while line == "000007":
            pass
        yield line

    case.start(steady, 1, 0, job=mr.Job(map=stuck), skip_bad_records=1, task_timeout=0.7).future.result(120)
    assert [row["record"] for row in skipped(case)] == ["'000007'"]


def test_a_writer_that_fails_as_it_finishes_costs_no_key(steady, case):
    trail = case.trail

    class Unsteady(mr.Writer):
        def write(self, records, file):
            file.write("".join(f"{record}\n" for record in records).encode())
            if trail.is_first("one") or trail.is_first("two"):
                raise OSError("a passing fault")

    job = replace(ids_job(trail), write=Unsteady())
    result = case.start(steady, 1, 1, job=job, skip_bad_records=5).check()
    assert result.counters["skipped_records"] == 0 and not trail.is_first("two")


def in_tens(lines):
    while chunk := list(islice(lines, 10)):
        for line in chunk:
            yield 1 / (line != "000097") and line


def crashing_in_tens(lines):
    while chunk := list(islice(lines, 10)):
        yield from [os.abort() if line == "000097" else line for line in chunk]


def odd_one(value, otherwise):
    return lambda line: [value if line == "000097" else otherwise(line)]


LATE_FAULTS = {
    "reads ahead": mr.Job(map_split=in_tens),
    "reads ahead and crashes": mr.Job(map_split=crashing_in_tens),
    "bad key": mr.Job(map=odd_one((set(), "x"), lambda line: (line, line)), reduce=mr.values),
    "no pair": mr.Job(map=odd_one("abc", lambda line: (line, line)), reduce=mr.values),
    "unpicklable": mr.Job(
        map=lambda line: [(line, (x for x in "") if line == "000097" else line)], reduce=mr.values
    ),
    "unwritable": mr.Job(map=odd_one("\ud800", str)),
}


@pytest.mark.parametrize("kind", LATE_FAULTS)
def test_a_fault_that_shows_after_its_record_never_costs_an_innocent_one(kind, steady, case):
    job = LATE_FAULTS[kind]
    case.start(steady, 1, int(bool(job.reduce)), job=job, skip_bad_records=1000)
    if case.future.exception(120):
        assert "map task 0 failed" in case.error()
    else:
        assert [row["record"] for row in skipped(case)] == ["'000097'"]
        assert len(output_lines(case.out)) == 99
