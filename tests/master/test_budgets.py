from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.retries import MAX_LOSSES, SET_ASIDE_AFTER, SET_ASIDE_SECONDS
from asyncmr.wire.attempts import BadRecord


def fail(cluster, verdict, **fields):
    cluster.finish(cluster.job.stage_named["map"].tasks[0].running[0], verdict, **fields)


def crash_on(cluster, position):
    fail(cluster, "crash", culprit=BadRecord(position, f"line {position}", ""))


def test_a_task_that_keeps_failing_is_tried_on_each_worker_and_fails_the_job(cluster):
    cluster.join("a", "b")
    job = cluster.submit(maps=1)
    for _ in range(4):
        fail(cluster, "user", error="ValueError")
    assert job.error == "map task 0 failed 4 times\nValueError"
    assert sorted(attempt.worker for attempt in job.history) == ["a", "a", "b", "b"]


def test_a_retry_waits_for_another_worker_and_says_so(cluster):
    cluster.join("a", "b")
    job = cluster.submit(maps=1)
    cluster.submit(maps=1, name="other")
    fail(cluster, "user")
    assert str(views.obstacle(cluster.scheduler, job)) == "a free slot on a worker where it has not failed"


def test_lost_machines_have_a_budget_of_their_own(cluster):
    job = cluster.submit(maps=1, max_attempts=1)
    for number in range(MAX_LOSSES):
        assert job.state == "running"
        cluster.join(f"w{number}")
        cluster.lose(f"w{number}")
    assert job.error == f"map task 0 failed {MAX_LOSSES} times\nThe worker w{MAX_LOSSES - 1} died"


def test_bad_input_is_not_tried_again(cluster):
    cluster.join("a")
    job = cluster.submit(maps=1)
    fail(cluster, "input", error="cut short")
    assert job.error == "map task 0 failed\ncut short"


def test_budgets_survive_a_restart(cluster):
    cluster.join("a")
    cluster.submit(maps=1, max_attempts=2)
    fail(cluster, "user")
    cluster.restart()
    fail(cluster, "user")
    assert cluster.job.state == "aborting"


def test_a_worker_that_fails_everything_is_set_aside_for_a_while(cluster):
    cluster.join("bad", "good")
    cluster.submit(maps=20)
    for _ in range(SET_ASIDE_AFTER):
        cluster.finish(cluster.lease("bad"), "machine")
    assert cluster.attempts("bad") == []
    cluster.wait(int(SET_ASIDE_SECONDS) + 1)
    assert len(cluster.attempts("bad")) == 1


def test_a_worker_that_is_set_aside_is_used_when_it_is_the_last(cluster):
    cluster.join("bad", "good")
    cluster.submit(maps=20)
    for _ in range(SET_ASIDE_AFTER):
        cluster.finish(cluster.lease("bad"), "machine")
    cluster.lose("good")
    assert len(cluster.attempts("bad")) == 1


def test_a_worker_once_unreachable_is_preferred_to_one_that_keeps_failing(cluster):
    cluster.join("sound", "broken")
    job = cluster.submit(maps=1, reducers=1)
    cluster.finish(made := cluster.lease("sound"))
    cluster.complain("broken", made, unreachable=True)
    while made.task.running[0].worker == "broken":
        fail(cluster, "machine")
    assert job.state == "running"


def test_a_record_is_skipped_only_after_it_has_failed_twice(cluster):
    cluster.join("a")
    cluster.submit(maps=1, skip_bad_records=5, max_attempts=1)
    fail(cluster, "bad-records", bad_records=(BadRecord(1, "", ""), BadRecord(2, "", "")))
    fail(cluster, "bad-records", bad_records=(BadRecord(2, "", ""),))
    assert cluster.orders("a").new[0].skips == (2,)


def test_crashes_on_a_new_record_each_time_use_up_the_attempts(cluster):
    cluster.join("a")
    job = cluster.submit(maps=1, skip_bad_records=100)
    for position in range(5):
        crash_on(cluster, position)
    assert (job.state, job.skipped) == ("aborting", 0)


def test_one_stray_crash_does_not_make_each_bad_record_cost_an_attempt(cluster):
    cluster.join("a")
    job = cluster.submit(maps=1, skip_bad_records=10)
    for position in [99, *sorted(2 * [*range(10)])]:
        crash_on(cluster, position)
    assert (job.state, job.skipped) == ("running", 10)


def test_the_limit_on_skipping_is_the_whole_jobs(cluster):
    cluster.join("a", slots=2)
    job = cluster.submit(maps=2, skip_bad_records=1)
    for task in 2 * job.stage_named["map"].tasks:
        cluster.finish(task.running[0], "bad-records", bad_records=(BadRecord(0, "line 1", "x"),))
    assert "more bad records than the 1 allowed" in job.error


def test_a_task_that_no_worker_can_do_fails_once_all_have_tried_and_the_attempts_are_used(cluster):
    cluster.join("a", "b", "c")
    job = cluster.submit(maps=1, max_attempts=2)
    while job.running:
        fail(cluster, "machine", error="cannot import x")
    assert sorted(attempt.worker for attempt in job.history) == ["a", "b", "c"]


def test_a_worker_that_has_done_other_work_since_may_yet_do_the_task(cluster):
    cluster.join("recovers", "broken")
    job = cluster.submit(maps=3, max_attempts=2)
    cluster.finish(first := cluster.lease("recovers"), "machine")
    cluster.finish(cluster.lease("recovers"))
    cluster.finish(cluster.lease("broken"))
    second = cluster.lease("broken")
    assert second.task is first.task
    cluster.finish(second, "machine")
    assert job.state == "running"


def test_records_that_attempts_skip_by_themselves_count_against_the_whole_jobs_limit(cluster):
    cluster.join("a", slots=2)
    job = cluster.submit(maps=2, skip_bad_records=1)
    for task in job.stage_named["map"].tasks:
        cluster.finish(task.running[0], bad_records=(BadRecord(0, "line 1", "x"),))
    assert "on line 1: x" in job.error and "more bad records than the 1 allowed" in job.error
