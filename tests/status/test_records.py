"""The records of each stage and filter against plain Python, on a real cluster and from a cache."""

import os
from functools import partial

import pytest

import asyncmr as mr
from tests.status.samples import MARKUP

NUMBERS = range(600)


def is_odd(number):
    return number % 2


async def is_small(number):
    return number < 100


def crashing_once(mark, number):
    if number == 301 and not os.path.exists(mark):
        open(mark, "x").close()
        os._exit(1)
    return number % 3


def refusing(number):
    if number == 7:
        raise ValueError(MARKUP)
    return number % 4


@pytest.fixture
def graph_of(site, tmp_path):
    """Computes what `make` makes of the numbers. Returns the job's document, and its counted stages."""
    (tmp_path / "numbers.txt").write_text("".join(f"{number}\n" for number in NUMBERS))

    def compute(make, **keywords):
        what = make(mr.read(tmp_path / "numbers.txt", mr.lines()).map(int))
        result = site.fleet.drive(lambda cluster: cluster.compute(what, maps=3, **keywords)).result(60)
        job = site.api(f"/jobs/{result.job}")
        rows = site.api(f"/runs/{job['run']}")["graph"]
        return job, [row for row in rows if row["kind"] == "stage" and row["counted"]]

    return compute


def answers(stage):
    return [(each["call"], each["true"], each["false"]) for each in stage["filters"]]


def flows(stages):
    return [(each["records_in"], each["records_out"]) for each in stages]


def test_each_filter_counts_each_record_once_though_a_task_runs_again(graph_of, tmp_path):
    def make(numbers):
        small, large = (
            numbers.filter(is_odd).filter(partial(crashing_once, tmp_path / "mark")).split(is_small)
        )
        return {"small": small, "large": large.split(is_odd)[1]}

    job, (stage,) = graph_of(make)
    assert job["attempts"]["failed"] == 1
    kept = [number for number in NUMBERS if number % 2 and number % 3]
    small = sum(number < 100 for number in kept)
    assert answers(stage) == [
        ("filter(is_odd)", 300, 300),
        ("filter(crashing_once)", len(kept), 300 - len(kept)),
        ("split(is_small)", small, len(kept) - small),
        ("split(is_odd)", len(kept) - small, 0),
    ]
    assert flows([stage]) == [(600, small)]
    assert not any("filter" in name for name in job["counters"])


def test_a_skipped_record_is_not_a_dropped_one(graph_of):
    job, (stage,) = graph_of(lambda numbers: numbers.filter(refusing), skip_bad_records=1)
    assert job["counters"]["skipped_records"] == 1
    assert answers(stage) == [("filter(refusing)", 449, 150)]


def test_a_filter_after_both_sides_of_a_split_is_one_filter(graph_of):
    def make(numbers):
        odd, even = numbers.split(is_odd)
        return odd.union(even).filter(is_small)

    _, (stage,) = graph_of(make)
    assert answers(stage) == [("split(is_odd)", 300, 300), ("filter(is_small)", 100, 500)]


def test_what_is_written_beside_a_shuffle_is_not_taken_for_combined(graph_of):
    job, _ = graph_of(lambda numbers: {"all": numbers, "odd": numbers.filter(is_odd).distinct()})
    assert (job["data"]["shuffle"]["records"], job["data"]["shuffle"]["reduced_records"]) == (300, 300)


def test_a_sorts_samples_are_not_among_the_records(graph_of):
    _, stages = graph_of(lambda numbers: numbers.group_by(is_odd).count().sort(1), reducers=2)
    assert flows(stages) == [(600, 600), (6, 2), (2, 2), (2, 2)]
    assert stages[0]["combined_to"] == 6


def test_what_is_reused_has_its_figures_but_no_time_and_no_attempts(graph_of, site, tmp_path):
    def make(numbers, last=str):
        return numbers.filter(is_odd).group_by(lambda number: number % 10).count().map(last)

    first_job, first = graph_of(make, cache=tmp_path / "cache")
    assert flows(first) == [(600, 300), (first[0]["combined_to"], 5)]
    assert [each["state"] for each in first] == ["done", "done"]

    job, again = graph_of(make, cache=tmp_path / "cache")
    assert [(each["state"], each["seconds"]) for each in again] == [("reused", None)] * 2
    assert (flows(again), answers(again[0])) == (flows(first), [("filter(is_odd)", 300, 300)])
    assert (job["data"], job["findings"]) == (first_job["data"], [])
    assert list(job["phases"]) == ["stage-1", "stage-2"] and job["plan"]["stages"] == 2
    assert site.api(f"/jobs/{job['id']}/attempts?task=stage-1-0")["attempts"] == []
    assert b"tasks reused from the cache" in site.fleet.get(f"/status/jobs/{job['id']}")

    job, edited = graph_of(partial(make, last=repr), cache=tmp_path / "cache")
    assert [each["state"] for each in edited] == ["reused", "done"]
    assert (flows(edited), job["findings"]) == (flows(first), [])
    assert [each["reuse"] for each in edited] == ["1 file reused", "not run before"]
    restored = site.api(f"/jobs/{job['id']}/attempts?phase=stage-1")["attempts"]
    assert restored and all(each["reused"] and each["phase"] == "stage-1" for each in restored)
