"""A plan of datasets on the dashboard: its stages are numbered, carry users' text, and may be many."""

import pytest

from asyncmr.master.status.jobs import job_document, job_summary
from asyncmr.master.status.metrics import exposition
from asyncmr.master.status.pages import page
from asyncmr.master.status.statistics import Statistics
from asyncmr.wire.stages import Edge, StageSpec
from tests.master.specs import graph_spec
from tests.status.stage import MB, Stage


def chain(length, tasks=2, **fields):
    scene = Stage()
    edges = [(), *((Edge(number, tasks),) for number in range(length - 1))]
    stages = [
        StageSpec(f"stage-{number}", tasks, its, "map(<lambda>) > filter(<img src=x>)", **fields)
        for number, its in enumerate(edges, 1)
    ]
    scene.decide(scene.scheduler.submit, graph_spec("job", stages))
    scene.job, scene.statistics = scene.scheduler.jobs["job"], Statistics()
    return scene


def html(scene):
    return page("job", now=scene.now, job=scene.document(), form_proof="").text


@pytest.mark.parametrize("length", [1, 5])
def test_each_stage_is_shown_with_its_operators_as_text(length):
    scene = chain(length)
    for number in range(1, length + 1):
        assert html(scene).count("map(&lt;lambda&gt;) &gt; filter(&lt;img src=x&gt;)") == length
        assert f"{number - 1} of {length} stage" in html(scene)
        scene.finish_all(f"stage-{number}")
    bars = [bar for lane in scene.document()["timeline"] for bar in lane["bars"]]
    assert len({bar["phase"] for bar in bars}) == length
    assert all(f".{bar['colour']}" in html(scene) for bar in bars), "the style sheet lacks a colour"


def test_a_long_plan_lists_the_current_and_the_slowest_stages_and_its_json_has_all():
    scene = chain(300)
    for number in range(1, 151):
        seconds = 50.0 if number == 7 else 1.0
        scene.finish_all(
            f"stage-{number}", fields=lambda _, took=seconds: {"activity_seconds": {"reading": took}}
        )
    listed = scene.document()["phases"]
    assert {"stage-7", "stage-150", "stage-151"} <= listed.keys() and len(listed) <= 20
    summary = job_summary(scene.scheduler, scene.job, scene.now)
    assert summary["plan"] == {"stages": 300, "stages_done": 150, "fraction": 0.5}
    assert len(summary["phases"]) == 12
    whole = job_document(scene.scheduler, scene.job, scene.statistics, scene.now, every_stage=True)
    assert (len(whole["phases"]), whole["stage_seconds"]) == (300, {"reading": 2 * (149 + 50)})
    metrics = exposition(scene.scheduler, {scene.job: scene.statistics}, scene.now)
    assert metrics.count(b"\nasyncmr_job_progress_ratio") == 100


def test_skew_and_hot_keys_name_their_stage():
    scene = chain(3, tasks=4)

    def sizes(attempt):
        rows = 1000 * attempt.task.stage.number if attempt.task.number == 0 else 1
        return {"input_bytes": MB * rows, "input_rows": rows, "hot_keys": (("'the'", rows),)}

    scene.finish_all("stage-1")
    for name in ("stage-2", "stage-3"):
        scene.finish_all(name, fields=sizes)
    assert scene.findings()["skew"]["title"].startswith("In stage-2, partition 0 holds")
    hottest = [(hot["phase"], hot["records"]) for hot in scene.document()["hot_keys"][:2]]
    assert hottest == [("stage-3", 2000), ("stage-2", 1000)]


def test_a_stage_that_no_worker_fits_is_named_with_what_it_asks_for():
    waiting = chain(2, gpus=2).findings()["waiting"]
    assert waiting["detail"].startswith("stage-1 (map(") and waiting["detail"].endswith("cpus=1, gpus=2")


def test_a_task_is_drawn_in_all_the_slots_that_it_holds():
    scene = chain(1, cpus=2)
    scene.now += 1
    scene.finish(scene.running("stage-1")[0], more_slots=(1,))
    scene.advance(scene.running("stage-1")[0], more_slots=(1,))
    lanes = [[bar["attempt"] for bar in lane["bars"]] for lane in scene.document()["timeline"]]
    assert lanes == [["stage-1-0-1", "stage-1-1-1"]] * 2


def test_no_time_left_is_promised_for_a_task_that_has_only_read_its_input():
    scene = chain(1, tasks=1)
    scene.now += 60
    scene.advance(scene.running("stage-1")[0], fraction=1.0, seconds=60.0)
    assert scene.document()["phase_seconds_left"] is None
