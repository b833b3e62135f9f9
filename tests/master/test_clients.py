from asyncmr.master.scheduler import retention
from asyncmr.master.scheduler.effects import Sweep
from tests.master.driver import TIMEOUT_SECONDS

SWEEP = Sweep("client", ("/temp",))


def test_a_silent_clients_temporary_job_is_cancelled_and_then_its_results_are_swept(cluster):
    cluster.present(temp_dirs=("/temp",))
    job = cluster.submit(maps=1, temporary=True)
    cluster.wait(2 * TIMEOUT_SECONDS + 1)
    assert job.error == "its client is gone" and SWEEP not in cluster.effects
    cluster.close(job)
    assert cluster.effects.count(SWEEP) == 1


def test_a_job_with_an_output_outlives_its_client_and_keeps_its_input(cluster):
    cluster.present(temp_dirs=("/temp",))
    job = cluster.submit(maps=1)
    cluster.present(leaving=True)
    cluster.join("a")
    cluster.finish_all()
    assert SWEEP not in cluster.effects
    cluster.close(job)
    assert job.state == "succeeded" and SWEEP in cluster.effects


def test_a_client_that_comes_back_in_time_keeps_its_results(cluster):
    cluster.present(temp_dirs=("/temp",))
    cluster.submit(maps=0)
    cluster.wait(2 * TIMEOUT_SECONDS + 1)
    cluster.present()
    cluster.restart()
    cluster.close(cluster.job)
    assert SWEEP not in cluster.effects


def test_a_sweep_that_a_restart_cut_short_is_done_again(cluster):
    cluster.present(temp_dirs=("/temp",), leaving=True)
    cluster.restart()
    assert SWEEP in cluster.event("tick")
    cluster.event("swept", "client")
    assert cluster.journal.members() == []


def test_history_keeps_the_newest_jobs_in_memory_and_in_the_journal(cluster, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_RUNS", 3)
    cluster.submit(maps=1, name="running")
    for number in range(10):
        cluster.now += 1
        cluster.close(cluster.submit(maps=0, name=f"j{number}"))
    kept = list(cluster.scheduler.jobs)
    cluster.restart()
    assert kept == list(cluster.scheduler.jobs) == ["running", "j7", "j8", "j9"]


def test_history_is_bounded_in_attempts_but_keeps_the_job_that_has_just_ended(cluster, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_ATTEMPTS", 3)
    cluster.join("a")
    for name in ("first", "second"):
        cluster.now += 1
        job = cluster.submit(maps=5, name=name)
        cluster.finish_all()
        cluster.close(job)
    assert list(cluster.scheduler.jobs) == ["second"]


def test_history_does_not_keep_a_jobs_code(cluster):
    cluster.close(cluster.submit(maps=0))
    assert cluster.job.spec.code.program == b""
    cluster.restart()
    assert cluster.job.spec.code.program == b""
