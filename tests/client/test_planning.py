"""Splitting, and the choice of M and R."""

import pickle
from types import SimpleNamespace

import pytest

import asyncmr as mr
from asyncmr.api.job_plan import JobInput, plan_of
from asyncmr.plan.inputs import ListedInput
from asyncmr.plan.layout import Planner
from asyncmr.plan.options import Options
from asyncmr.plan.partitions import Outputs
from asyncmr.plan.splitting import choose_reducers
from asyncmr.storage import File

MB = 2**20
SORT = mr.Job(reduce=mr.values)


def planned(sizes, slots, job=SORT, suffix=".bin", reader=None, **options):
    reader = reader or mr.fixed(1)
    files = [File(f"/in/{number:06}{suffix}", size, "1") for number, size in enumerate(sizes)]
    listed = ListedInput("/in", reader, Outputs())
    vars(listed)["found"] = SimpleNamespace(files=files, own=())
    layout = Planner(
        plan_of(job, [JobInput(listed, None)], job.write, ""), Options(**options), slots
    ).lay_out()
    return SimpleNamespace(maps=layout.inputs[0], reducers=layout.stages[0].reducers, notes=layout.notes)


@pytest.mark.parametrize("slots", [1, 2, 16, 400])
@pytest.mark.parametrize(
    "sizes", [[10_000 * MB], [300 * MB] * 7, [50_000] * 20_000, [2000 * MB, *[MB] * 500]], ids=len
)
def test_tasks_are_even_fill_the_slots_and_cover_the_input_in_order(sizes, slots):
    tasks = planned(sizes, slots).maps
    splits = [split for task in tasks for _, split in pickle.loads(task.splits)]
    assert [(split.path, split.start) for split in splits] == sorted((s.path, s.start) for s in splits)
    assert sum(task.size_bytes for task in tasks) == sum(sizes)
    assert slots * 0.9 <= len(tasks) <= max(4 * slots, sum(sizes) / (100 * MB))
    assert max(task.size_bytes for task in tasks) <= 1.6 * sum(sizes) / len(tasks)


def test_a_tiny_input_is_one_task_and_one_file():
    tiny = planned([1000], 64)
    assert (len(tiny.maps), tiny.reducers) == (1, 1)


def test_partitions_fit_the_budget_and_come_in_whole_waves():
    reducers = planned([4000 * MB], 6).reducers
    assert reducers % 6 == 0
    assert 8 <= 4000 / reducers <= 16
    assert planned([4000 * MB], 6, mr.Job(reduce=mr.sum)).reducers < reducers / 2


def test_what_is_given_is_kept_and_the_job_outranks_the_run():
    given = planned([100 * MB, 30 * MB], 2, maps=37, reducers=5)
    assert (len(given.maps), given.reducers) == (37, 5)
    assert planned([MB], 2, mr.Job(reduce=mr.sum, reducers=1), reducers=5).reducers == 1
    assert planned([MB], 2, mr.Job(), reducers=5).reducers == 0


def test_a_large_file_that_cannot_be_split_gets_a_note():
    (note,) = planned([500 * MB, MB], 4, suffix=".gz", reader=mr.lines()).notes
    assert "gzip file cannot be split" in note.title


@pytest.mark.parametrize(("input_gb", "reducers"), [(1, 64), (4, 256), (10, 256), (21, 506), (1000, 1000)])
def test_partitions_grow_before_there_are_more_than_a_maps_buffer_suits(input_gb, reducers):
    assert choose_reducers(input_gb * 2**30, False, 256 * 2**20, slots=2) == reducers


@pytest.mark.parametrize("files", [8, 10, 16, 20])
def test_equal_files_that_cannot_be_cut_are_shared_evenly_between_slots(files):
    tasks = planned([17 * MB] * files, 2, suffix=".gz", reader=mr.lines()).maps
    loads = [0, 0]
    for task in tasks:
        loads[loads.index(min(loads))] += task.files
    assert loads == [files // 2] * 2
