"""A run's graph, with scripted workers: its loops, its lines, and its length."""

import random
import urllib.error

import pytest

from asyncmr.master.status import lanes
from asyncmr.master.status.pages import page
from asyncmr.master.status.rounds import in_rounds
from asyncmr.master.status.run_graph import RunGraph
from asyncmr.master.status.runs import run_document
from asyncmr.master.status.statistics import Statistics
from asyncmr.wire.jobs import RunSpec
from tests.fleet import asyncmr
from tests.status.samples import MARKUP
from tests.status.stage import Stage, chain_spec


def graph_of(scene):
    (run,) = scene.scheduler.runs.values()
    statistics = {job: Statistics() for job in run.steps.values()}
    for job, its in statistics.items():
        its.advance(job, len(job.history))
    return run, RunGraph(scene.scheduler, statistics, scene.now)


def html(scene):
    run, graph = graph_of(scene)
    values = {"run": run_document(scene.scheduler, run, graph, scene.now), "graph": graph.rows()}
    return page("run", now=scene.now, paging={"previous": None, "next": None}, form_proof="", **values).text


def folded(letters):
    return " ".join(f"{rounds[0]}{len(rounds)}" for rounds in in_rounds(letters, str))


def test_loops_are_found_and_nothing_is_lost():
    assert folded("xababababay") == "x1 ab4 a1 y1"
    assert folded("aabaabaab") == "aab3"
    assert folded("aaaaaa") == "a6"
    assert folded("abab") == "a1 b1 a1 b1"
    chance = random.Random(1)
    for _ in range(200):
        letters = "".join(chance.choices("ab", k=chance.randrange(40)))
        stretches = list(in_rounds(letters, str))
        assert "".join(each for rounds in stretches for each in rounds) == letters
        assert all(len(set(rounds)) == 1 for rounds in stretches)


def test_a_loop_of_stages_folds_inside_a_loop_of_steps_and_the_slowest_is_marked():
    scene = Stage()
    for step in range(4):
        operators = ["read", *["spread", "sum"] * 3, "write"]
        scene.start(chain_spec(f"round-{step}", operators, run=RunSpec("run", "driver", is_driver=True)))
        for stage in scene.job.stages:
            scene.finish_all(stage.name, 5.0 if stage.spec.operators == "sum" else 1.0)
        scene.decide(scene.scheduler.closed, scene.job.id, "")
    rows = graph_of(scene)[1].rows()
    assert [(row["kind"], row["depth"], row["rounds"], row.get("operators")) for row in rows] == [
        ("loop", 1, 4, None),
        ("step", 1, 4, None),
        ("stage", 1, 4, "read"),
        ("loop", 2, 3, None),
        ("stage", 2, 12, "spread"),
        ("stage", 2, 12, "sum"),
        ("stage", 1, 4, "write"),
    ]
    stages = [row for row in rows if row["kind"] == "stage"]
    assert [row["sources"] for row in stages] == [[], [2], [4], [5]]
    assert [row["operators"] for row in stages if row["reads_earlier_round"]] == ["spread"]
    assert [row["operators"] for row in stages if row["is_slowest"]] == ["sum"]
    assert all(row["records_in"] is None for row in stages), "these workers have counted nothing"
    assert "Step 4 has ended" in html(scene)


def test_a_run_can_be_shown_at_every_moment_and_a_folded_row_names_the_round_that_failed():
    scene = Stage()
    scene.start(chain_spec("job", [MARKUP] * 4 + ["write"]))
    for name in ("stage-1", "stage-2"):
        assert graph_of(scene)[1].rows()[1]["phase"] == name
        assert MARKUP not in html(scene)
        scene.finish_all(name)
    while scene.job.state == "running":
        scene.now += 30
        for attempt in scene.running("stage-3"):
            scene.finish(attempt, "input", error="malformed")
    scene.decide(scene.scheduler.closed, "job", "")
    _, loop, last = graph_of(scene)[1].rows()
    assert (loop["state"], loop["phase"], loop["done"], last["state"]) == ("failed", "stage-3", 2, "stopped")
    assert loop["seconds"] == 1 + 1 + 30, "the attempt that failed took time too"
    assert html(scene).count('class="finding error"') == 1


def test_lines_join_each_stage_to_its_sources_and_cross_no_dot():
    chance = random.Random(2)
    for _ in range(100):
        earlier = (range(max(0, row - 6), row) for row in range(30))
        rows = [
            {"row": row, "kind": "stage", "sources": chance.sample(near, min(len(near), chance.randrange(3)))}
            for row, near in enumerate(earlier)
        ]
        pieces, _ = lanes.draw(rows)
        for row, piece in zip(rows, pieces, strict=True):
            assert piece.dot not in piece.through
            assert piece.into == [pieces[source].dot for source in row["sources"]]
            for source in row["sources"]:
                assert pieces[source].goes_on
                assert all(pieces[source].dot in each.through for each in pieces[source + 1 : row["row"]])


def test_runs_are_searched_and_filtered_and_a_wrong_state_is_refused(site):
    assert [run["id"] for run in site.api("/runs?q=SKEWED+onerror")["runs"]] == [site.skewed]
    assert site.api(f"/runs?q={site.skewed}&state=failed")["runs"] == []
    with pytest.raises(urllib.error.HTTPError) as refused:
        site.fleet.get("/status?state=done")
    with refused.value as answer:
        assert answer.code == 400 and b"succeeded" in answer.read()


def test_a_jobs_stages_show_its_functions_and_its_records(site):
    stages = site.api(f"/runs/{site.skewed}")["graph"]
    shown = [(each["operators"], each["records_in"], each["records_out"]) for each in stages]
    assert shown == [("map(pad)", 4001, 4000), ("reduce(count)", 4000, 1001)]


def test_a_driver_that_raises_before_its_first_step_is_failed_in_the_report(tmp_path):
    (tmp_path / "job.py").write_text(
        "async def main(cluster, inputs, output):\n    raise KeyError('early')\n"
    )
    done = asyncmr("run", "job.py", "job.py", "-o", "out", "--slots", 1, "--report", "run.html", cwd=tmp_path)
    assert done.returncode == 1
    report = (tmp_path / "run.html").read_text()
    assert "<title>job.py: failed" in report and "line 2, in main" in report
