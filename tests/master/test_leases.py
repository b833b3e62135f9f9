import pytest

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import UnknownWorker
from asyncmr.master.scheduler.effects import Close
from asyncmr.wire.jobs import Obstacle
from tests.master.driver import TIMEOUT_SECONDS


def test_orders_repeat_an_attempt_until_the_worker_has_seen_it(cluster):
    cluster.join("a")
    cluster.submit(maps=1)
    orders = cluster.orders("a")
    assert cluster.orders("a") == orders and len(orders.new) == 1
    later = cluster.orders("a", seen=orders.version)
    assert (later.new, later.attempts) == ((), orders.attempts)


def test_a_heartbeat_from_before_a_lease_does_not_lose_it(cluster):
    cluster.join("a")
    seen = cluster.orders("a").version
    cluster.submit(maps=1)
    attempt = cluster.lease("a")
    cluster.beat("a", seen=seen, held=())
    assert attempt.outcome is None


def test_an_attempt_that_its_worker_has_seen_and_does_not_hold_runs_again(cluster):
    cluster.join("a")
    cluster.submit(maps=1)
    first = cluster.lease("a")
    cluster.beat("a", held=())
    assert (first.outcome.verdict, cluster.lease("a").number) == ("lost", 2)


def test_a_repeated_report_counts_once(cluster):
    cluster.join("a")
    job = cluster.submit(maps=2)
    attempt = cluster.lease("a")
    cluster.finish(attempt)
    assert cluster.finish(attempt) == []
    assert job.done_counters == {"n": 1}


def test_a_repeated_submission_is_one_job(cluster):
    assert cluster.submit(maps=1) is cluster.submit(maps=1)


def test_a_late_report_from_a_lost_worker_is_ignored(cluster):
    cluster.join("a", "b")
    cluster.submit(maps=1, backups=False)
    first = cluster.lease("a")
    cluster.wait(TIMEOUT_SECONDS + 1, silent="a")
    second = cluster.lease("b")
    with pytest.raises(UnknownWorker):
        cluster.finish(first)
    cluster.finish(second)
    assert first.task.winner is second


def test_a_worker_on_a_known_address_replaces_the_one_before_for_good(cluster):
    cluster.join("old", "new", address="http://host")
    with pytest.raises(UnknownWorker):
        cluster.join("old", address="http://host")
    assert list(cluster.scheduler.workers) == ["new"]


def test_the_masters_own_pause_evicts_nobody_and_starts_no_backup(cluster):
    cluster.join("a", "b")
    job = cluster.submit(maps=2)
    cluster.finish(cluster.lease("a"))
    cluster.now += 3 * TIMEOUT_SECONDS
    cluster.event("tick")
    assert (len(cluster.scheduler.workers), len(job.running)) == (2, 1)


def test_a_job_with_no_worker_says_what_it_waits_for(cluster):
    job = cluster.submit(maps=1)
    assert views.obstacle(cluster.scheduler, job) is Obstacle.NO_WORKER
    cluster.join("a")
    assert views.obstacle(cluster.scheduler, job) is None


def test_cancelling_takes_a_job_out_of_its_workers_orders(cluster):
    cluster.join("a")
    job = cluster.submit(maps=3)
    assert Close("job") in cluster.event("cancel", "job", "why")
    cluster.close(job)
    assert (job.state, cluster.orders("a").attempts, cluster.orders("a").jobs) == ("cancelled", (), {})


def test_a_job_that_commits_is_past_cancelling(cluster):
    job = cluster.submit(maps=0)
    assert cluster.event("cancel", "job", "why") == []
    cluster.close(job)
    assert job.state == "succeeded"


def test_a_commit_that_fails_is_cleaned_up_and_fails_the_job(cluster):
    job = cluster.submit(maps=0)
    assert Close("job") in cluster.event("closed", "job", "no space")
    cluster.close(job)
    assert (job.state, job.error) == ("failed", "no space")
