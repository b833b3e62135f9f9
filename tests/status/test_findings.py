import pytest

from asyncmr.wire.attempts import BadRecord
from tests.status.stage import MB, Stage


def reducing(reducers=4):
    stage = Stage(slots=reducers)
    stage.submit(maps=10, reducers=reducers)
    stage.finish_all("map")
    return stage


def test_a_healthy_job_has_no_findings():
    stage = reducing()
    assert stage.findings() == {}
    stage.finish_all("reduce", fields=lambda _: {"input_bytes": 10 * MB // 4, "input_rows": 100})
    assert stage.findings() == {}


def test_a_job_says_what_it_waits_for():
    stage = Stage(workers=0)
    stage.submit(maps=1, reducers=0)
    assert stage.findings()["waiting"]["title"] == "Waiting for a worker"
    assert stage.document()["queued"]

    stage = Stage(slots=1)
    stage.submit(maps=1, reducers=0, job="first")
    stage.submit(maps=1, reducers=0, job="second")
    waiting = stage.findings()["waiting"]
    assert waiting["title"] == "Waiting for a free slot"
    assert "1 other job" in waiting["advice"]


def test_skew_shows_while_the_reducer_runs_and_names_the_key_once_it_ends():
    stage = reducing()
    heavy = stage.running("reduce")[2]
    stage.advance(heavy, input_bytes=int(6.2 * MB))
    assert stage.findings()["skew"]["title"] == "Partition 2 holds 62% of the data"
    stage.finish(heavy, input_bytes=int(6.2 * MB), input_rows=100, hot_keys=(("'the'", 90), ("'a'", 5)))
    assert stage.findings()["skew"]["title"] == "Partition 2 holds 62% of the data, mostly key 'the'"
    stage.finish_all("reduce", fields=lambda _: {"input_rows": 0})
    assert stage.document()["hot_keys"][0] == {
        "key": "'the'",
        "records": 90,
        "phase": "reduce",
        "partition": 2,
        "share": 0.9,
        "estimated": False,
    }


def test_skew_in_records_alone_is_found_and_a_minor_key_is_not_blamed():
    stage = reducing()
    rows = [10, 10, 10, 70]
    stage.finish_all(
        "reduce", fields=lambda it: {"input_rows": rows[it.task.number], "hot_keys": (("'a'", 5),)}
    )
    assert stage.findings()["skew"]["title"] == "Partition 3 holds 70% of the records"


def test_a_failure_has_its_record_and_traceback_and_points_to_the_attempt():
    stage = Stage(slots=1)
    stage.submit(maps=1, reducers=0)
    failure = {
        "verdict": "user",
        "error": 'Traceback\n  File "job.py", line 1, in f\n    d[1]\nKeyError: 1',
        "culprit": BadRecord(3, "a, line 4", "'x'"),
    }
    stage.finish(stage.running("map")[0], **failure)
    assert stage.findings()["retries"]["advice"] == "It was map task 0: KeyError: 1"
    stage.finish_all("map", fields=lambda _: failure)
    (finding,) = stage.findings().values()
    assert finding["title"] == "Map task 0 failed 4 times on a, line 4"
    assert (finding["record"], finding["attempt"]) == ("'x'", "map-0-4")
    assert "KeyError: 1" in finding["detail"]


def test_a_straggler_and_the_backup_that_overtakes_it():
    stage = Stage(workers=2, slots=1)
    stage.submit(maps=2, reducers=0)
    quick, slow = stage.running("map")
    stage.advance(slow, fraction=0.1)
    stage.now += 1
    stage.finish(quick)
    for _ in range(9):
        stage.now += 1
        stage.decide(stage.scheduler.tick)
    straggler = stage.findings()["straggler"]
    assert straggler["title"] == "Map task 1 has run for 10.0 s on w1"
    assert "A backup is running" in straggler["advice"]
    stage.finish(stage.running("map")[-1])
    assert set(stage.findings()) == {"backups"}
    lanes = [[bar["kind"] for bar in lane["bars"]] for lane in stage.document()["timeline"]]
    assert lanes == [["first", "backup"], ["withdrawn"]]


def test_a_task_that_never_gets_going_and_a_fetch_that_never_ends():
    stage = Stage()
    stage.submit(maps=1, reducers=1)
    stage.now += 40
    stage.advance(stage.running("map")[0], quiet_seconds=40)
    assert set(stage.findings()) == {"stuck"}
    stage.finish_all("map")
    stage.now += 40
    assert stage.findings()["fetching"]["title"] == "Reduce task 0 has been fetching its input for 40.0 s"


@pytest.mark.parametrize(
    ("fields", "kind", "title"),
    [
        ({"sorted_runs": 3}, "merged-from-disk", "4 of 4 reducers merged from disk: more memory would help"),
        (
            {"activity_seconds": {"writing": 8, "merging": 2}},
            "bottleneck",
            "Writing takes 80% of the tasks' time",
        ),
    ],
)
def test_what_made_the_reducers_slow(fields, kind, title):
    stage = reducing()
    stage.finish_all("reduce", fields=lambda _: fields)
    assert stage.findings()[kind]["title"] == title
