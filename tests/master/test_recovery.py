import pytest

from asyncmr.master.scheduler.finishing import files_to_commit
from asyncmr.wire.attempts import BadRecord, StagedFile, TableSchema, Written
from asyncmr.wire.workers import LOCATION


@pytest.fixture
def reducing(cluster):
    """Map 0's output is on a and map 1's on b. Reducer 0 is a's, and reducer 1 is b's."""
    cluster.join("a", "b")
    job = cluster.submit(maps=2, reducers=2, skip_bad_records=1)
    cluster.finish_all("map")
    return job


def test_a_lost_workers_maps_run_again_and_its_finished_reduces_stay(cluster, reducing):
    finished = cluster.lease("a")
    cluster.finish(finished)
    cluster.lose("a")
    cluster.finish_all()
    assert [task.attempts for task in reducing.stage_named["map"].tasks] == [2, 1]
    assert finished.task.winner is finished
    assert (reducing.state, reducing.final_counters()["n"]) == ("committing", 4)


def test_lost_maps_run_again_only_once_a_reducer_needs_them(cluster, reducing):
    cluster.finish(cluster.lease("a"))
    cluster.enter(last := cluster.lease("b"), "running")
    cluster.lose("a")
    cluster.join("c")
    assert list(reducing.running.values()) == [last]
    cluster.finish(last, "user")
    assert len(reducing.stage_named["map"].running) == 1


def test_waiting_reducers_learn_that_output_is_gone_and_where_it_is_now(cluster, reducing):
    cursor = reducing.locations.cursor
    cluster.lose("a")
    cluster.finish(again := cluster.lease("b", "map"))
    assert list(LOCATION.iter_unpack(reducing.locations.since(cursor).entries)) == [
        (0, 0, 0, 0, 0),
        (0, 0, again.id, 1, 1),
    ]


def test_reducers_that_read_other_output_run_again(cluster, reducing):
    cluster.finish(finished := cluster.lease("a"))
    cluster.lose("a")
    cluster.finish(cluster.lease("b", "map"), digest=2)
    assert not finished.task.done
    cluster.finish_all()
    assert (finished.task.attempts, reducing.final_counters()["n"], reducing.done_counters["n"]) == (2, 4, 4)


def test_a_reducer_that_reports_after_its_input_changed_does_not_count(cluster, reducing):
    late, read = cluster.lease("b"), reducing.stage_named["reduce"].input_digest
    cluster.lose("a")
    cluster.finish(cluster.lease("b", "map"), digest=2)
    cluster.finish(late, input_digest=read)
    assert (late.outcome.verdict, late.task.done) == ("stale", False)


def test_a_reducer_is_stopped_as_soon_as_its_input_has_changed(cluster, reducing):
    cluster.join("c")
    cluster.enter(outdated := cluster.lease("b"), "running")
    cluster.lose("a")
    cluster.finish(cluster.lease("c", "map"), digest=2)
    assert outdated.outcome.verdict == "withdrawn"


def test_keys_to_skip_are_found_anew_when_the_input_changes(cluster, reducing):
    task = cluster.lease("b").task
    for _ in range(2):
        cluster.finish(task.running[0], "bad-records", bad_records=(BadRecord(5, "", ""),))
    assert task.running[0].skips == (5,)
    cluster.complain("b", reducing.stage_named["map"].tasks[0].winner)
    cluster.finish(reducing.stage_named["map"].tasks[0].running[0], digest=2)
    assert (task.running[0].skips, reducing.skipped) == ((), 0)


def test_a_map_whose_output_keeps_changing_ends_the_job(cluster, reducing):
    task = reducing.stage_named["map"].tasks[0]
    for digest in range(2, 7):
        cluster.finish(next(iter(reducing.stage_named["reduce"].running.values())))
        cluster.complain("b", task.winner)
        cluster.finish(task.running[0], digest=digest)
    assert "make the map deterministic" in reducing.error


@pytest.mark.parametrize("how", ["missing", "damaged", "unreachable"])
def test_output_that_cannot_be_had_is_made_again_elsewhere(how, cluster, reducing):
    made = reducing.stage_named["map"].tasks[0].winner
    if how == "damaged":
        cluster.finish(cluster.lease("b"), "damaged", damaged_sources=(made.id,))
    else:
        cluster.complain("b", made, unreachable=how == "unreachable")
    assert [attempt.worker for attempt in made.task.running] == ["b"]


def test_a_late_complaint_does_not_drop_the_new_output(cluster, reducing):
    old = reducing.stage_named["map"].tasks[0].winner
    cluster.complain("b", old, unreachable=True)
    cluster.finish_all("map")
    cluster.complain("b", old, unreachable=True)
    assert reducing.stage_named["map"].complete


def test_a_restart_keeps_finished_tasks_and_running_attempts(cluster, reducing):
    before, cursor = cluster.orders("a"), reducing.locations.cursor
    cluster.restart()
    after = cluster.orders("a", seen=before.version)
    assert after.version > before.version and (after.new, after.attempts) == ((), before.attempts)
    assert cluster.job.locations.since(cursor).first
    cluster.finish_all()
    assert (cluster.job.state, len(cluster.job.history)) == ("committing", 4)


def table(schema, number=0, has_part=True):
    """What a task reports that has written one part with this schema."""
    parts = (StagedFile(f"{schema}{number}", f"part-{number}", 1, 1, "", schema),) if has_part else ()
    return (Written(0, number, parts, TableSchema(), schema, schema.encode()),)


def test_parts_that_differ_are_mended_across_a_restart_and_the_loss_of_map_output(cluster):
    cluster.join("a", "b")
    job = cluster.submit(maps=2, reducers=3)
    cluster.finish_all("map")
    for _ in range(3):
        reducer = next(iter(job.stage_named["reduce"].running.values()))
        cluster.finish(reducer, written=table("xyx"[reducer.task.number], reducer.task.number))
    cluster.lose("a")
    cluster.finish(cluster.lease("b", "schema"), written=table("x", has_part=False))
    cluster.restart()
    (mend,) = cluster.attempts("b")
    cluster.finish(mend, written=table("mended", 1))
    assert cluster.job.state == "committing"
    assert [file.staged for file in files_to_commit(cluster.job)[0].files] == ["x0", "mended1", "x2"]
