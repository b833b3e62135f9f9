import pytest


@pytest.fixture
def straggler(cluster):
    """The last map of a job whose maps take a second. It is on b, and a is free."""
    cluster.join("a", "b")
    cluster.submit(maps=2)
    cluster.finish(cluster.lease("a"))
    return cluster.lease("b")


@pytest.mark.parametrize("winner", ["a", "b"])
def test_the_first_to_finish_wins_and_the_other_is_killed(winner, cluster, straggler):
    cluster.wait(4)
    attempts = {"a": cluster.lease("a"), "b": straggler}
    assert attempts["a"].start.backup
    cluster.finish(first := attempts.pop(winner))
    ((loser, late),) = attempts.items()
    assert cluster.orders(loser).attempts == ()
    cluster.finish(late)
    assert straggler.task.winner is first and cluster.job.final_counters()["n"] == 2


def test_a_task_has_one_backup_at_most_and_never_on_its_own_worker(cluster):
    cluster.join("a", slots=4)
    job = cluster.submit(maps=2)
    cluster.finish(cluster.lease("a"))
    cluster.wait(10)
    assert len(job.running) == 1
    cluster.join("b", "c")
    cluster.wait(10)
    assert len(job.running) == 2


def test_a_slow_attempt_that_is_nearly_done_gets_no_backup(cluster, straggler):
    cluster.enter(straggler, "running", fraction=0.95)
    cluster.wait(10)
    assert cluster.attempts("a") == []


@pytest.mark.parametrize(("fraction", "recent_rate"), [(1.0, 0.0), (0.95, 0.001)])
def test_one_that_is_nearly_done_but_has_stopped_or_crawls_does(fraction, recent_rate, cluster, straggler):
    cluster.enter(straggler, "running", fraction, recent_rate)
    cluster.wait(4)
    assert cluster.lease("a").task is straggler.task


def test_an_attempt_on_a_silent_worker_gets_a_backup_however_far_it_was(cluster, straggler):
    cluster.enter(straggler, "running", fraction=0.95)
    cluster.wait(5, silent="b")
    assert cluster.lease("a").task is straggler.task


def test_a_task_goes_on_when_its_backup_fails(cluster, straggler):
    cluster.wait(4)
    cluster.lose("a")
    assert straggler.task.running == (straggler,)


def test_a_worker_that_was_overtaken_is_not_the_one_to_back_another_up(cluster):
    cluster.join("slow", "stuck", "fast")
    job = cluster.submit(maps=3)
    cluster.finish(cluster.lease("fast"))
    for _ in range(2):
        cluster.wait(4)
        cluster.finish(cluster.lease("fast"))
    assert not job.unfinished and [attempt.worker for attempt in job.history].count("slow") == 1


def test_backups_can_be_turned_off(cluster):
    cluster.join("a", "b")
    cluster.submit(maps=2, backups=False)
    cluster.finish(cluster.lease("a"))
    cluster.wait(60)
    assert cluster.attempts("a") == []


def test_a_healthy_job_with_even_tasks_starts_none(cluster):
    cluster.join("a", "b", "c")
    job = cluster.submit(maps=7, reducers=4)
    while job.running:
        wave = [
            cluster.attempts(name, "reduce" if job.stage_named["map"].complete else "map")[:1]
            for name in "abc"
        ]
        for name in "abc" if job.stage_named["map"].complete else "":
            for place, attempt in enumerate(cluster.attempts(name)):
                cluster.enter(attempt, "queued" if place else "running")
        cluster.wait(20)
        for attempt in [attempt for held in wave for attempt in held]:
            cluster.finish(attempt, seconds=20.0)
    assert not job.unfinished and not any(attempt.start.backup for attempt in job.history)


def test_a_slow_reducer_gets_a_backup_however_long_its_peers_fetched(cluster):
    cluster.join("a", "b")
    cluster.submit(maps=2, reducers=2)
    cluster.finish_all("map")
    cluster.finish(cluster.lease("a"), activity_seconds={"fetching": 10.0})
    cluster.enter(slow := cluster.lease("b"), "running")
    cluster.wait(4)
    assert cluster.lease("a").task is slow.task
