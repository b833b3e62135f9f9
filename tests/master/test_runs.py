import pytest
from msgspec.structs import replace

from asyncmr.errors import Reason, UsageError
from asyncmr.master.scheduler import retention
from asyncmr.wire.jobs import RunSpec
from asyncmr.wire.runs import BeginRun, EndRun, RunOutcome
from tests.master.driver import TIMEOUT_SECONDS
from tests.master.specs import job_spec

DRIVER = RunSpec("run", "driver.py", is_driver=True, command="same")
RAISED = RunOutcome("failed", Reason.DRIVER_FAILED, "ValueError", 1)


def step(cluster, name, maps=0, run=DRIVER, client="client", **more):
    cluster.now += 1
    cluster.event("submit", replace(job_spec(name, maps, 0, run=run, **more), client=client))
    return cluster.scheduler.jobs[name]


def state(cluster, run="run"):
    """The same before and after a restart."""
    before = cluster.scheduler.runs[run].record
    cluster.restart()
    assert cluster.scheduler.runs[run].record == before
    return cluster.scheduler.runs[run].state


def test_a_driver_runs_between_its_steps_and_has_failed_if_it_raises(cluster):
    cluster.close(step(cluster, "a"))
    assert state(cluster) == "running"
    cluster.event("end_run", EndRun("run", "client", RAISED))
    assert state(cluster) == "failed" and cluster.scheduler.runs["run"].outcome == RAISED


def test_a_run_ends_with_its_last_step_and_needs_no_client_for_that(cluster):
    job = step(cluster, "a", maps=1, is_last=True)
    cluster.present(leaving=True)
    cluster.join("w")
    cluster.finish_all()
    cluster.close(job)
    assert state(cluster) == "succeeded" and cluster.scheduler.runs["run"].outcome.counters["n"] == 1


def test_a_run_whose_client_died_while_the_master_was_down_stops_once_its_step_has_ended(cluster):
    step(cluster, "a")
    cluster.restart()
    cluster.wait(2 * TIMEOUT_SECONDS + 2)
    assert state(cluster) == "running"
    cluster.close(cluster.job)
    assert state(cluster) == "stopped" and cluster.scheduler.runs["run"].outcome.reason == Reason.CLIENT_LOST
    assert step(cluster, "b").state == "committing" and state(cluster) == "running"  # It was only cut off.


def test_a_cancelled_run_takes_no_more_steps(cluster):
    job = step(cluster, "a", maps=1)
    cluster.event("cancel_run", "run", "no more")
    cluster.close(job)
    later = step(cluster, "b", maps=1)
    cluster.close(later)
    cluster.event("end_run", EndRun("run", "client", RAISED))
    assert (job.state, later.state, later.error, state(cluster)) == ("cancelled",) * 2 + (
        "no more",
        "cancelled",
    )


def test_one_client_at_a_time_has_a_run_and_its_steps_are_numbered_on(cluster):
    def begin(client, run=DRIVER):
        cluster.event("begin_run", BeginRun(run, client))
        return cluster.scheduler.runs["run"].record.client

    assert (begin("client"), begin("other")) == ("client", "client")
    cluster.close(step(cluster, "a"))
    cluster.present(leaving=True)
    with pytest.raises(UsageError) as refusal:
        begin("other", replace(DRIVER, command="different"))
    assert refusal.value.reason == Reason.RUN_ID_TAKEN
    assert begin("other") == "other" and step(cluster, "b", client="other").spec.step == 2
    assert step(cluster, "late", maps=1).state == "aborting"
    cluster.event("end_run", EndRun("run", "client", RAISED))
    assert state(cluster) == "running"


def test_a_long_run_erases_no_other_and_keeps_its_latest_steps_with_their_numbers(cluster, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_RUNS", 2)
    monkeypatch.setattr(retention, "KEPT_STEPS_OF_A_RUN", 3)
    cluster.close(cluster.submit(maps=0, name="earlier"))
    for number in range(10):
        cluster.close(step(cluster, f"s{number}"))
    assert (state(cluster), state(cluster, "earlier")) == ("running", "succeeded")
    assert [job.spec.step for job in cluster.scheduler.runs["run"].steps.values()] == [8, 9, 10]


def test_a_running_drivers_old_steps_go_when_they_hold_too_many_attempts(cluster, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_ATTEMPTS", 5)
    cluster.join("w")
    for number in range(4):
        job = step(cluster, f"s{number}", maps=2)
        cluster.finish_all()
        cluster.close(job)
    assert list(cluster.scheduler.jobs) == ["s2", "s3"]


def test_a_free_slot_goes_to_the_highest_priority_even_past_local_input_and_equals_share(cluster):
    cluster.submit(maps=4, name="low", hosts=[("w",)] * 4, priority=-1)
    cluster.join("w", slots=4)
    cluster.submit(maps=9, name="local", hosts=[("w",)] * 9)
    cluster.submit(maps=3, name="one", priority=5)
    cluster.submit(maps=3, name="two", priority=5)
    for attempt in cluster.attempts("w"):
        cluster.finish(attempt)
    assert sorted(attempt.job for attempt in cluster.attempts("w")) == ["one", "one", "two", "two"]
    cluster.join("x", slots=3)
    assert sorted(attempt.job for attempt in cluster.attempts("x")) == ["local", "one", "two"]
