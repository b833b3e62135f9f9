from collections import Counter

from asyncmr.master.scheduler.stage import NO_SETBACKS


def test_a_small_job_spreads_over_the_workers(cluster):
    cluster.join("a", "b", slots=4)
    cluster.submit(maps=2)
    assert len(cluster.attempts("a")) == len(cluster.attempts("b")) == 1


def test_a_later_job_gets_its_half_of_the_slots_as_they_come_free(cluster):
    cluster.join("a", slots=4)
    cluster.submit(maps=100, name="big")
    cluster.submit(maps=100, name="late")
    for _ in range(12):
        cluster.finish(cluster.lease("a"))
    assert Counter(attempt.job for attempt in cluster.attempts("a")) == {"big": 2, "late": 2}


def test_reducers_that_fetch_ahead_do_not_keep_another_job_out(cluster):
    cluster.join("a")
    cluster.submit(maps=0, reducers=50, name="big")
    small = cluster.submit(maps=1, name="small")
    for attempt in cluster.attempts("a"):
        cluster.finish(attempt)
    assert len(small.running) == 1


def test_reducers_fetch_while_maps_run_and_take_no_slot_from_them(cluster):
    cluster.join("a")
    cluster.submit(maps=3, reducers=2)
    cluster.finish(cluster.lease("a"))
    assert (len(cluster.attempts("a", "map")), len(cluster.attempts("a", "reduce"))) == (1, 2)


def test_a_reducer_that_waits_for_a_slot_moves_to_a_free_one(cluster):
    cluster.join("a")
    job = cluster.submit(maps=2, reducers=2, backups=False)
    cluster.finish_all("map")
    first, second = cluster.attempts("a")
    cluster.enter(first, "running")
    cluster.enter(second, "queued")
    cluster.join("b")
    cluster.wait(2)
    assert cluster.lease("b").task is second.task and second.task.setbacks == NO_SETBACKS
    assert len(job.running) == 2


def test_maps_run_on_the_hosts_that_their_splits_name(cluster):
    cluster.join("a", "b")
    job = cluster.submit(maps=4, hosts=[("b",), ("b",), ("a",), ("a",)])
    cluster.finish_all()
    assert [task.winner.worker for task in job.stage_named["map"].tasks] == ["b", "b", "a", "a"]
    assert job.final_counters()["local_map_tasks"] == 4


def test_maps_run_where_their_files_are_on_a_local_disk(cluster):
    cluster.join("a", local_paths=("/disk1",))
    cluster.join("b", local_paths=("/disk10",))
    cluster.submit(maps=2, paths=["/disk10/logs/x", "/disk1/y"])
    assert (cluster.lease("a").task.number, cluster.lease("b").task.number) == (1, 0)


def test_a_free_slot_does_not_wait_for_a_local_task(cluster):
    cluster.join("a", "b")
    job = cluster.submit(maps=2, hosts=[("a",), ("a",)])
    cluster.finish_all()
    assert (job.final_counters()["map_tasks"], job.final_counters()["local_map_tasks"]) == (2, 1)


def test_a_map_that_runs_again_goes_to_its_other_replica(cluster):
    cluster.join("a", "b", "c")
    cluster.submit(maps=3, hosts=[("a", "c"), ("b",), ("c",)])
    cluster.lose("a")
    cluster.lose("b")
    cluster.finish(cluster.lease("c"))
    assert (cluster.lease("c").task.number, cluster.lease("c").start.local) == (0, True)


def test_a_draining_worker_gets_nothing_and_serves_until_its_output_is_fetched(cluster):
    cluster.join("a", "b")
    cluster.submit(maps=3, reducers=1)
    cluster.beat("a", draining=True)
    cluster.finish_all("map")
    assert cluster.attempts("a") == [] and cluster.orders("a").serving
    cluster.enter(cluster.lease("b"), "running")
    assert not cluster.orders("a").serving


def test_a_worker_that_leaves_costs_its_tasks_nothing(cluster):
    cluster.join("a")
    job = cluster.submit(maps=2, reducers=1)
    cluster.finish(cluster.lease("a"))
    cluster.event("leave", "a")
    assert job.stage_named["map"].idle == 2 and not any(
        task.setbacks != NO_SETBACKS
        for task in job.stage_named["map"].tasks + job.stage_named["reduce"].tasks
    )


def test_the_partitions_that_a_map_found_heavy_are_reduced_first(cluster):
    cluster.join("a")
    cluster.submit(maps=1, reducers=20)
    cluster.finish(cluster.lease("a"), heavy_partitions=(17, 4, 999))
    assert [attempt.task.number for attempt in cluster.attempts("a")] == [17, 4]
