from collections import Counter

import pytest
from asyncmr.master.scheduler.tasks import TaskSet

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler import recovery, verdicts
from asyncmr.master.scheduler.facts import Dropped
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.ledger import Ledger
from tests.simulation.__main__ import run_batch
from tests.simulation.world import FAULT_NAMES, World


def test_every_promise_holds_under_every_fault():
    fired, failures = run_batch(range(800))
    assert failures == []
    mishaps = {"lost request", "lost reply", "repeated request", "delayed message", "failed commit"}
    outcomes = {"backup", "stale attempt", "damaged attempt", "job succeeded", "job failed", "job cancelled"}
    assert FAULT_NAMES | mishaps | outcomes | {"mended part"} <= fired.keys()


def test_a_seed_replays_event_for_event():
    traces = [], []
    for trace in traces:
        assert isinstance(World(7, trace.append).run(), Counter)
    assert traces[0] == traces[1] != []


def finished_reducers_keep_outdated_input(patch):
    patch(ScheduledJob, "_start_reducing_again", lambda job, task: None)


def a_report_of_outdated_input_is_believed(patch):
    patch(verdicts, "judged", lambda job, attempt, outcome: outcome)


def the_loser_of_a_race_goes_on(patch):
    real = Ledger.withdraw
    patch(Ledger, "withdraw", lambda self, attempt, why, now: "first" in why or real(self, attempt, why, now))


def the_journal_forgets_lost_output(patch):
    real = Journal._store
    patch(Journal, "_store", lambda self, each: type(getattr(each, "fact", 0)) is Dropped or real(self, each))


def a_restart_repeats_attempt_ids(patch):
    patch(Journal, "boot", lambda journal: 1)


def a_task_that_comes_back_is_not_queued(patch):
    patch(TaskSet, "requeue", lambda tasks, task: setattr(tasks, "idle", tasks.idle + 1))


def a_complaint_of_missing_output_is_ignored(patch):
    patch(recovery, "drop_damaged", lambda *arguments: None)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (finished_reducers_keep_outdated_input, "read other map output|mixed input"),
        (a_report_of_outdated_input_is_believed, "read other map output|mixed input"),
        (the_loser_of_a_race_goes_on, "a finished task still runs"),
        (the_journal_forgets_lost_output, "the journal does not hold"),
        (a_restart_repeats_attempt_ids, "is not fresh"),
        (a_task_that_comes_back_is_not_queued, "waits beside a free slot|does not end"),
        (a_complaint_of_missing_output_is_ignored, "does not end|had to succeed"),
    ],
)
def test_a_planted_bug_is_caught(plant, symptom, monkeypatch):
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(3000):
            World(seed).run()
