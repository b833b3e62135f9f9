"""`asyncmr jobs`, `status` and `logs`, and `--report`."""

import gzip
import json
import random
import re

import pytest

from asyncmr.cli import main
from tests.fleet import TOKEN, WORKLOADS, asyncmr
from tests.status.samples import FAILING

DRIVER = """
import asyncmr as mr

async def main(cluster, inputs, output):
    first = await cluster.run(mr.Job(map=lambda line: [(line, 1)], reduce=mr.sum, name="tally"), inputs)
    await cluster.run(mr.Job(map=lambda pair: [pair[0]], name="list"), first, output)
"""


@pytest.fixture
def command(site, monkeypatch, capsys):
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)

    def run(*arguments, code=0):
        assert main([*arguments, "--master", site.url]) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run


def test_jobs(site, command):
    assert re.search(rf"{site.skewed} +succeeded +3/3 +4/4", command("jobs"))
    listed = {job["id"]: job["state"] for job in json.loads(command("jobs", "--json"))["jobs"]}
    assert listed[site.failed] == "failed"


def test_status(site, command):
    assert re.search(
        r"warning: Partition \d holds \d+% of the data, mostly key", command("status", site.skewed)
    )
    failed = command("status", site.failed)
    assert "ValueError: cannot take" in failed
    assert f"asyncmr logs {site.failed} --attempt map-0-2" in failed
    assert json.loads(command("status", "--json"))["id"] == site.api("/jobs")["jobs"][0]["id"]


def test_logs_of_a_dead_worker_reach_the_terminal_as_text(site, command):
    logs = command("logs", site.failed)
    assert logs.count("on doomed: failed") == logs.count("about to fail") == 2
    assert "\x1b" not in logs
    assert "\\x1b[31m" in logs
    assert command("logs", site.failed, "--failed") == command("logs", site.failed, "--task", "map-0") == logs
    (attempt,) = json.loads(command("logs", site.failed, "--attempt", "map-0-2", "--json"))["attempts"]
    assert attempt["stderr"] == "about to fail\n"


def test_wrong_names_are_explained(site, command):
    for name in ("nope", "..", "a/b?c", "\udcff"):
        assert "`asyncmr jobs` lists" in command("status", name, code=2)
    assert "has no task 'map-7'" in command("logs", site.failed, "--task", "map-7", code=2)
    assert "like map-3" in command("logs", site.failed, "--task", "7", code=2)


def test_an_embedded_run_prints_its_dashboard_and_reports_an_unsplittable_file(tmp_path):
    text = random.Random(1).randbytes(1_200_000).hex("\n", 100)
    (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode(), 1))
    flags = ["-o", "out", "--slots", 2, "--report", "run.html"]
    done = asyncmr("run", WORKLOADS / "wordcount.py", "in.gz", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    key = re.search(r"Dashboard: http://127\.0\.0\.1:\d+/status\?key=(\w+)", done.stderr)[1]
    report = (tmp_path / "run.html").read_text()
    assert "One gzip file cannot be split" in report
    assert key not in report
    assert not re.search(r'<script|<form|(href|src)="(?!#|data:)', report)


def test_a_failed_run_keeps_its_report_with_the_logs(tmp_path):
    (tmp_path / "job.py").write_text(FAILING)
    done = asyncmr("run", "job.py", "job.py", "-o", "out", "--slots", 1, "--report", "run.html", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("Traceback") == 1
    report = (tmp_path / "run.html").read_text()
    assert "ValueError: cannot take" in report
    assert "about to fail" in report


def test_a_driver_on_a_master_reports_its_own_steps_together(site, tmp_path):
    (tmp_path / "job.py").write_text(DRIVER)
    done = site.fleet.cli("run", "job.py", "job.py", "-o", "out", "--report", "run.html", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    steps = re.findall(r'<article id="job-(.*?)"', (tmp_path / "run.html").read_text())
    assert [step["id"] for step in site.api(f"/jobs/{steps[0]}")["steps"]] == steps
    assert [site.api(f"/jobs/{step}")["name"] for step in steps] == ["tally", "list"]
    assert b"Steps of this driver" in site.fleet.get(f"/status/jobs/{steps[0]}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["none/run.html"], "folder that exists"),
        (["in.txt"], "ends in .html"),
        (["r.html", "--detach"], "Save"),
    ],
)
def test_a_report_that_cannot_be_had_is_refused_before_the_run(site, tmp_path, flags, message):
    job = WORKLOADS / "wordcount.py"
    done = site.fleet.cli("run", job, job, "-o", "out", "--report", *flags, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr
