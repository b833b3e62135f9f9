"""Figures are true or absent, and advice fits the job's circumstances."""

import traceback

import pytest

from asyncmr.master.journal import Journal
from asyncmr.process.tracebacks import exception_line
from asyncmr.wire.attempts import Sent
from tests.master.driver import Driver
from tests.status.stage import MB, Stage

BUSY = {"activity_seconds": {"user code": 20.0}}


def with_a_hot_key(reducers):
    """The last reducer has the key, and runs on. The others have ended."""
    scene = Stage(slots=4)
    scene.submit(maps=2, reducers=reducers)
    sent = (Sent(0, 5000, ((reducers - 1, "'hot'", 4000),)),)
    scene.finish_all("map", fields=lambda _: {"sent": sent, "activity_seconds": {"merging": 20.0}})
    *cold, hot = scene.running("reduce")
    for attempt in cold:
        scene.finish(attempt, input_bytes=1, input_rows=500, hot_keys=(("'cold'", 2),), sorted_runs=2)
    scene.advance(hot, fraction=1.0)
    scene.now += 20
    scene.advance(hot, fraction=1.0, seconds=20, recent_rate=0.0)
    return scene


@pytest.mark.parametrize("reducers", [1, 4])
def test_no_finding_contradicts_a_hot_key(reducers):
    scene = with_a_hot_key(reducers)
    findings, job = scene.findings(), scene.document()
    assert findings.pop("skew")["title"] == "Key 'hot' has about 80% of the records"
    assert "bottleneck" in findings and "straggler" not in findings
    assert not any("reducers" in each["advice"] or "slots" in each["advice"] for each in findings.values())
    assert [(hot["key"], hot["records"], hot["estimated"]) for hot in job["hot_keys"]] == [
        ("'hot'", 8000, True)
    ]
    assert job["phase_seconds_left"] is None and job["phases"]["reduce"]["fraction"] < 1
    assert job["data"]["shuffle"]["reduced_records"] is None


@pytest.mark.parametrize(
    ("slots", "maps", "while_running", "afterwards"),
    [
        (1, 8, "More slots would help.", "More slots would help."),
        (4, 2, "The cluster has 3 idle slots", "more slots would help only with more --maps"),
    ],
)
def test_more_slots_are_advised_only_if_tasks_wait_for_one(slots, maps, while_running, afterwards):
    scene = Stage(slots=slots)
    scene.submit(maps=maps, reducers=0)
    scene.now += 20
    scene.finish(scene.running("map")[0], seconds=20, **BUSY)
    assert while_running in scene.findings()["bottleneck"]["advice"]
    scene.finish_all("map", 20 / slots, lambda _: BUSY | {"seconds": 20})
    assert afterwards in scene.findings()["bottleneck"]["advice"]


def test_a_task_that_hangs_in_mid_input_has_no_time_left():
    scene = Stage()
    scene.submit(maps=1, reducers=0)
    scene.now += 50
    scene.advance(scene.running("map")[0], fraction=0.5, seconds=50, quiet_seconds=40, stack="in parse")
    (stuck,) = scene.findings().values()
    assert stuck["title"] == "Map task 0 has made no progress for 40.0 s on w0"
    assert (stuck["detail"], stuck["advice"]) == (
        "in parse",
        "It times out in 9 min 20 s: see --task-timeout.",
    )
    assert scene.document()["phase_seconds_left"] is None


def test_a_reused_task_counts_in_no_rate_time_or_finding():
    scene = Stage()
    scene.submit(maps=2, reducers=2)
    reused = BUSY | {"reused": True, "seconds": 20, "sorted_runs": 2}
    scene.finish_all("map", fields=lambda _: reused)
    scene.finish_all("reduce", fields=lambda it: reused | {"input_bytes": 2 * MB * it.task.number})
    job = scene.document()
    assert (job["findings"], job["timeline"], job["stage_seconds"]) == ([], [], {})
    assert job["phases"]["map"]["quartile_seconds"] == []
    assert not any(map(any, job["rates"]["bytes_per_second"].values()))


def test_the_latest_lost_workers_outlive_a_restart():
    cluster = Driver(Journal(None))
    for number in range(103):
        cluster.join(f"w{number}")
        cluster.event("died", f"w{number}")
    cluster.restart()
    assert [each.join.name for each in cluster.scheduler.lost_workers] == [f"w{n}" for n in range(3, 103)]
    assert len(cluster.journal.members()) == 100


@pytest.mark.parametrize("wrapping", ["none", "cause", "group"])
def test_the_exception_is_found_in_a_traceback_whatever_its_message(wrapping):
    def caught(error, cause=None):
        try:
            raise error from cause
        except Exception as raised:
            return raised

    error = caught(
        ValueError("two fields\n  id: missing\nSee the manual"),
        caught(KeyError(1)) if wrapping == "cause" else None,
    )
    error = caught(ExceptionGroup("calls", [error])) if wrapping == "group" else error
    assert exception_line("".join(traceback.format_exception(error))) == "ValueError: two fields"
