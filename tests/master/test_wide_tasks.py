"""Tasks that need several slots, or GPUs."""

import random

import pytest

from asyncmr.master.scheduler import views
from asyncmr.wire.jobs import Obstacle
from asyncmr.wire.stages import Edge, StageSpec
from tests.master.specs import graph_spec


def submit(cluster, name, tasks, **needs):
    cluster.event("submit", graph_spec(name, [StageSpec("map", tasks, **needs)]))
    return cluster.scheduler.jobs[name]


def jobs_on(cluster, worker):
    return sorted(attempt.job for attempt in cluster.attempts(worker))


def test_a_task_takes_as_many_slots_as_it_asks_for(cluster):
    cluster.join("small")
    cluster.join("large", slots=5)
    submit(cluster, "wide", 9, cpus=2)
    assert (jobs_on(cluster, "small"), jobs_on(cluster, "large")) == ([], ["wide", "wide"])


def test_tasks_that_wait_for_a_gpu_leave_the_slots_to_others(cluster):
    cluster.join("a", slots=4, gpus=1)
    submit(cluster, "model", 9, gpus=1)
    submit(cluster, "plain", 9)
    for _ in range(8):
        assert jobs_on(cluster, "a") == ["model", "plain", "plain", "plain"]
        cluster.finish(cluster.lease("a"))


@pytest.mark.parametrize(("narrow", "wide"), [({}, {"cpus": 4}), ({"gpus": 1}, {"gpus": 4})])
def test_a_wide_task_starts_once_the_narrow_ones_before_it_have_ended(cluster, narrow, wide):
    cluster.join("a", slots=4, gpus=4)
    submit(cluster, "narrow", 100, **narrow)
    submit(cluster, "wide", 2, **wide)
    for _ in range(2):
        assert jobs_on(cluster, "a") == ["narrow"] * 4
        for attempt in cluster.attempts("a"):
            cluster.finish(attempt)
            cluster.wait(1)
        assert jobs_on(cluster, "a") == ["wide"]
        cluster.finish(cluster.lease("a"))


def test_one_wide_task_keeps_room_on_one_worker_and_only_until_it_starts(cluster):
    cluster.join("a", "b", slots=2)
    submit(cluster, "narrow", 100)
    submit(cluster, "wide", 1, cpus=2)
    cluster.finish(cluster.lease("a"))
    cluster.finish(cluster.lease("b"))
    assert (jobs_on(cluster, "a"), jobs_on(cluster, "b")) == (["narrow"], ["narrow"] * 2)
    cluster.join("c", slots=2)
    assert (jobs_on(cluster, "a"), jobs_on(cluster, "c")) == (["narrow"] * 2, ["wide"])


def test_a_failed_task_runs_again_on_the_only_worker_with_a_gpu(cluster):
    cluster.join("plain")
    cluster.join("gpu", gpus=1)
    submit(cluster, "model", 1, gpus=1)
    cluster.finish(cluster.lease("gpu"), "user")
    assert cluster.lease("gpu").number == 2


def test_a_backup_goes_only_to_a_worker_that_has_the_gpu(cluster):
    cluster.join("a", gpus=1)
    job = submit(cluster, "model", 2, gpus=1)
    cluster.finish(cluster.lease("a"))
    cluster.join("plain")
    cluster.wait(10)
    assert len(job.running) == 1
    cluster.join("b", gpus=1)
    cluster.wait(1)
    assert cluster.lease("b").start.backup


@pytest.mark.parametrize(
    ("needs", "obstacle"), [({"cpus": 3}, Obstacle.TOO_FEW_SLOTS), ({"gpus": 2}, Obstacle.TOO_FEW_GPUS)]
)
def test_a_stage_that_fits_no_worker_says_so_and_blocks_no_other_job(cluster, needs, obstacle):
    cluster.join("a", slots=2, gpus=1)
    job = submit(cluster, "wide", 1, **needs)
    submit(cluster, "narrow", 2)
    assert jobs_on(cluster, "a") == ["narrow"] * 2
    assert views.obstacle(cluster.scheduler, job) is obstacle
    cluster.join("b", slots=3, gpus=2)
    assert jobs_on(cluster, "b") == ["wide"]


@pytest.mark.parametrize("seed", range(10))
def test_random_jobs_all_finish_and_wide_tasks_never_start_without_room(cluster, seed):
    rng = random.Random(seed)
    cluster.join("a", slots=4, gpus=2)
    cluster.join("b", slots=2, gpus=1)
    cluster.join("c", slots=3)
    for name in ("x", "y", "z"):
        first, second = ({"cpus": rng.choice([1, 1, 2, 4]), "gpus": rng.choice([0, 0, 1, 2])} for _ in "12")
        stages = [StageSpec("map", 8, **first), StageSpec("reduce", 5, (Edge(0, 8),), **second)]
        cluster.event("submit", graph_spec(name, stages))
    scheduler = cluster.scheduler
    while scheduler.running_jobs:
        held = [attempt for worker in "abc" for attempt in cluster.attempts(worker)]
        for worker in scheduler.workers.values():
            wide = [each.task.stage.spec for each in worker.attempts.values() if each.task.stage.spec.is_wide]
            assert sum(each.cpus for each in wide) <= worker.slots
            assert sum(each.gpus for each in wide) <= worker.gpus
        cluster.finish(rng.choice([each for each in held if each.task.stage.supply == "all"]))
    assert {job.state for job in scheduler.jobs.values()} == {"committing"}
