"""Recovery in a graph of stages, one race a test."""

import sys

import pytest

from asyncmr.master.scheduler.finishing import files_to_commit
from asyncmr.wire.attempts import BadRecord, StagedFile, Written
from asyncmr.wire.jobs import Settings
from asyncmr.wire.stages import Edge, StageSpec
from tests.master.long_plans import SHAPES, run_plan
from tests.master.specs import graph_spec


def submit(cluster, *edges, uncounted="", **settings):
    """Stages of one task each, named a, b, c... "ab" says that b reads a's files, and "a~b" its summary."""
    names = sorted({name for edge in edges for name in edge} - {"~"})
    stages = [
        StageSpec(
            name,
            1,
            tuple(
                Edge(names.index(edge[0]), 1, "summary" if "~" in edge else "partition")
                for edge in edges
                if edge[-1] == name
            ),
            counted=name not in uncounted,
        )
        for name in names
    ]
    cluster.join("w")
    cluster.event("submit", graph_spec("job", stages, settings=Settings(**settings)))


def running(cluster, name):
    (attempt,) = cluster.job.stage_named[name].running.values()
    return attempt


def finish(cluster, names, **fields):
    for name in names:
        cluster.finish(running(cluster, name), **fields)


def lose_files(cluster, name):
    cluster.complain("w", cluster.job.stage_named[name].tasks[0].winner)


def kept(cluster):
    return "".join(cluster.job.stages[number].name for number in cluster.orders("w").jobs["job"])


def finished(cluster):
    return "".join(each.task.stage.name for each in cluster.job.history if each.outcome.verdict == "done")


def test_files_go_when_their_last_reader_finishes_and_not_when_it_has_fetched(cluster):
    submit(cluster, "ab", "ac", "bd", "cd")
    finish(cluster, "ab")
    cluster.enter(running(cluster, "c"), "running")
    assert kept(cluster) == "abc"
    finish(cluster, "c")
    assert kept(cluster) == "bc"


def test_a_loss_goes_back_through_deleted_files_and_a_second_loss_does_not(cluster):
    submit(cluster, "ab", "bc", "cd")
    finish(cluster, "abc")
    lose_files(cluster, "c")
    finish(cluster, "abc")
    cluster.restart()
    lose_files(cluster, "c")
    cluster.finish_all()
    assert (finished(cluster), cluster.job.final_counters()["n"]) == ("abc" + "abc" + "cd", 4)


def test_a_loss_does_not_go_back_through_a_summary(cluster):
    submit(cluster, "a~b", "bc")
    finish(cluster, "ab")
    lose_files(cluster, "b")
    cluster.finish_all()
    assert finished(cluster) == "abbc"


@pytest.mark.parametrize(("digest_of_b", "afterwards"), [(1, "de"), (2, "dce")])
def test_a_change_goes_forward_only_as_far_as_results_differ(digest_of_b, afterwards, cluster):
    submit(cluster, "ab", "bc", "ad", "de")
    cluster.join("x")
    finish(cluster, "abc")
    lose_files(cluster, "a")
    finish(cluster, "a", digest=2)
    finish(cluster, "b", digest=digest_of_b)
    finish(cluster, afterwards)
    assert (cluster.job.state, finished(cluster)) == ("committing", "abc" + "ab" + afterwards)


def test_a_new_summary_withdraws_an_attempt_that_still_fetches(cluster):
    submit(cluster, "ab", "a~b")
    finish(cluster, "a", summary=b"old")
    told_the_old = running(cluster, "b")
    lose_files(cluster, "a")
    finish(cluster, "a", summary=b"new", digest=2)
    assert told_the_old.outcome.verdict == "withdrawn"
    assert cluster.orders("w").new[-1].source_digests == (2, 2)


def test_a_stage_that_runs_again_for_its_files_commits_its_later_part(cluster):
    def part(staged):
        return (Written(files=(StagedFile(staged, "part", 1, 1, ""),)),)

    submit(cluster, "ab")
    finish(cluster, "a", written=part("first"))
    lose_files(cluster, "a")
    finish(cluster, "a", written=part("second"), digest=2)
    finish(cluster, "b")
    assert [file.staged for file in files_to_commit(cluster.job)[0].files] == ["second"]


def test_an_attempt_that_nothing_needs_any_more_is_withdrawn_even_if_its_stage_is_kept(cluster):
    submit(cluster, "ab", "bc", "c~d")
    finish(cluster, "ab")
    lose_files(cluster, "b")
    finish(cluster, "ab")
    lose_files(cluster, "b")
    finish(cluster, "b")
    lose_files(cluster, "a")
    lose_files(cluster, "b")
    needless = running(cluster, "a")
    assert needless.task.stage.was_reopened
    finish(cluster, "c")  # It had fetched, and no heartbeat had said so yet.
    assert needless.outcome.verdict == "withdrawn"


def test_a_stage_that_is_not_counted_adds_no_counters_and_no_side_files(cluster):
    submit(cluster, "a~b", uncounted="a")
    finish(cluster, "a", side_files=(StagedFile("staged", "_extra/a", 1, 1, ""),))
    assert cluster.job.done_counters == {}
    finish(cluster, "b")
    assert (files_to_commit(cluster.job)[0].files, cluster.job.final_counters()["n"]) == ((), 1)


def test_records_that_a_standing_result_has_skipped_count_while_its_task_runs_again(cluster):
    bad = BadRecord(0, "", "", failed_twice=True)
    submit(cluster, "ab", skip_bad_records=1)
    finish(cluster, "a", bad_records=(bad,))
    lose_files(cluster, "a")
    finish(cluster, "a", verdict="crash")
    finish(cluster, "b", bad_records=(bad,))
    assert "more bad records than the 1 allowed" in cluster.job.error


def test_workers_hear_at_once_that_files_no_longer_count(cluster):
    """With an old list, attempt after attempt would read the old files, and use up its task's losses."""
    submit(cluster, "ab")
    finish(cluster, "a")
    lose_files(cluster, "a")
    assert cluster.job.locations.awaited_cursor == cluster.job.locations.cursor


def test_a_job_ends_although_a_worker_that_it_lost_has_come_back_after_a_restart(cluster):
    submit(cluster, "a~b")
    cluster.join("x")
    cluster.lose("w")
    cluster.restart()
    cluster.scheduler.lost_workers.clear()  # As it is forgotten after many later losses.
    cluster.join("w")
    cluster.event("cancel", "job", "on request")
    assert cluster.job.state == "aborting"


@pytest.mark.parametrize("shape", SHAPES)
def test_a_plan_costs_steps_in_proportion_to_its_stages(shape):
    def lines_run(stages):
        def count(frame, event, argument):
            nonlocal lines
            lines += 1
            return count

        lines, tracer = 0, sys.gettrace()
        sys.settrace(count)
        try:
            run_plan(shape(stages))
        finally:
            sys.settrace(tracer)
        return lines

    assert lines_run(400) < 4.4 * lines_run(100)
