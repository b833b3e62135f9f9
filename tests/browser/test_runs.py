"""The list of runs, and a run's page."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from selenium.webdriver import Keys

from asyncmr.master.status.sign_in import link
from tests.browser.tab import NARROW
from tests.fleet import TOKEN, WORKLOADS, Fleet, command
from tests.status.samples import GATED, MARKUP, gates

ROUNDS = 20
# The id has characters that a URL has to quote.
RUN_ID = "daily__2027-01-08T00:00:00+00:00"

# After each step it waits for a file, if it is given a folder of them.
DRIVER = f"""
import asyncio, os, time
import asyncmr as mr

async def main(cluster, inputs, output, gates: str = "", fails: bool = False):
    for number in range(4):
        def copy(line):
            time.sleep(0.5 * bool(gates and number == 1))
            yield line
        await cluster.run(mr.Job(map=copy, name=f"round {{number}}"), inputs)
        while gates and not os.path.exists(f"{{gates}}/{{number}}"):
            await asyncio.sleep(0.02)
    if fails:
        raise ValueError({MARKUP!r})
"""

PIPELINE = """
import asyncmr as mr

def is_loop(line):
    return len(set(line.split())) == 1

def pipeline(inputs):
    pairs = mr.read(inputs, mr.lines()).filter(is_loop).map(lambda line: (line, 1))
    for _ in range(5):
        pairs = pairs.map(lambda pair: (pair[0] + "!", pair[1])).group_by(0).sum(1)
    return pairs
"""


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """A cluster that has run a pipeline twice with a cache, a driver that raised, and five PageRanks."""
    folder = tmp_path_factory.mktemp("history")
    (folder / "links.txt").write_text("a b\nb c\nc a\nc c\n")
    (folder / "pipeline.py").write_text(PIPELINE)
    (folder / "driver.py").write_text(DRIVER)
    with Fleet(folder / "fleet") as fleet:
        fleet.start(workers=1, slots=5)

        def start(job, name, *flags):
            arguments = command("run", job, "links.txt", "-o", name, "--master", fleet.url, *flags)
            return subprocess.Popen(arguments, cwd=folder, env=fleet.env, stderr=subprocess.PIPE, text=True)

        def finish(process, code=0):
            printed = process.communicate(timeout=120)[1]
            assert process.returncode == code, printed
            return printed

        printed = finish(start("pipeline.py", "fresh", "--cache", "cache"))
        finish(start("pipeline.py", "again", "--cache", "cache"))
        finish(start("driver.py", "raised", "--fails", "--run-id", RUN_ID, "--report", "raised.html"), 1)
        for each in [start(WORKLOADS / "pagerank.py", f"ranks-{n}", "--rounds", ROUNDS) for n in range(5)]:
            finish(each)
        yield SimpleNamespace(
            fleet=fleet,
            folder=folder,
            link=link(fleet.url, TOKEN),
            start=start,
            finish=finish,
            printed=printed,
        )


def open_run(history, tab, output):
    tab.open(f"{history.link}&q={history.folder / output}")
    tab.click("#runs td a")
    tab.find("#totals", "step")


def test_five_pageranks_are_five_rows_and_search_and_filter_outlast_the_refresh(history, tab):
    tab.open(history.link)
    assert sum("pagerank.py" in row and "43 steps" in row for row in tab.texts("#runs tbody tr")) == 5
    assert "fresh" in tab.text("#runs"), "215 later steps have not erased it"
    tab.find("[name=q]").send_keys("PageRank", Keys.ENTER)
    tab.find("[aria-current]", "All 5")
    tab.click("#runs .button", "Failed")
    tab.find("#runs", "No run matches")
    tab.click("#runs .button", "Succeeded")
    tab.find("[aria-current]", "Succeeded 5")

    tab.find("[name=q]").send_keys(Keys.END, " ranks-")
    tab.evaluate("document.querySelector('#runs tbody tr').remove()")
    tab.find("#runs tbody tr:nth-child(5)")  # A refresh has put it back.
    tab.type("3", Keys.ENTER)
    tab.find("[aria-current]", "Succeeded 1")
    assert tab.count("#runs tbody tr") == 1


def test_pageranks_steps_are_folded_and_joined_and_keep_their_numbers(history, tab):
    open_run(history, tab, "ranks-0")
    assert f"{ROUNDS - 1} rounds steps 4 to 41" in tab.text(".graph .loop")
    assert tab.count(".graph .stage") < 20 and tab.count(".graph .slowest") == 1
    assert tab.count(".graph .stage:not(:has(path))") == 1, "only the first stage reads no other"
    assert "Step 43" in tab.text(".graph") and "43. " in tab.texts("#steps tbody tr")[-1]
    line, row = (tab.find(each).rect for each in (".stage .lines", ".graph .stage"))
    assert line["height"] == pytest.approx(row["height"], abs=1)
    tab.resize(*NARROW)
    assert not tab.overflows()


def test_a_pipelines_stages_show_records_filters_rounds_and_reuse(history, tab):
    open_run(history, tab, "fresh")
    first = tab.texts(".graph .stage")[0]
    assert "map(<lambda>)" in first and "4 in → 1 out" in first
    assert "filter(is_loop) dropped 3 of 4 (75%)" in first
    assert "filter(is_loop) dropped 3 of 4 (75%)" in history.printed
    assert "4 rounds stage-2 to stage-5" in tab.text(".graph .loop")
    tab.click(".graph a", "stage-6")
    tab.find("h2", "in stage-6")
    assert tab.texts(".attempts td a") == ["stage-6-0-1"]

    open_run(history, tab, "again")
    assert tab.texts(".graph .badge") == ["reused"] * 3
    assert "dropped 3 of 4" in tab.text(".graph") and tab.text(".graph .time").strip() == ""


def test_a_driver_that_raises_is_failed_on_its_page_and_in_its_report(history, tab):
    def check():
        assert tab.text(".heading:first-child h1").startswith("driver.py failed")
        assert f"ValueError: {MARKUP}" in tab.text(".finding.error pre")
        assert "in main" in tab.text(".finding.error pre")
        assert "4 rounds" in tab.text(".graph") and tab.count("#steps .badge.succeeded") == 4
        assert tab.count("img") == 0 and not tab.overflows()

    tab.resize(*NARROW)
    open_run(history, tab, "raised")
    check()
    tab.open((history.folder / "raised.html").as_uri())
    check()


def test_the_page_follows_a_driver_between_its_steps_to_its_end(history, tab, tmp_path):
    name = f"watched-{tab.driver.name}"
    driver = history.start("driver.py", name, "--gates", tmp_path)
    try:
        open_run(history, tab, name)
        for step in (1, 2):
            tab.find(".heading", f"Step {step} has ended")
            (tmp_path / str(step - 1)).touch()
    finally:
        for number in range(4):
            (tmp_path / str(number)).touch()
        history.finish(driver)
    tab.find("h1", "succeeded")
    assert "Total time" in tab.text("#totals") and "4 steps" in tab.text("#totals")
    run = json.loads(history.fleet.get(f"/api/runs?q={name}"))["runs"][0]
    steps = json.loads(history.fleet.get(f"/api/runs/{run['id']}"))["steps"]
    slowest = max(steps, key=lambda step: step["seconds"])
    assert f"{slowest['step']}. {slowest['name']}" in tab.text("[data-part=slowest-step]")


def test_a_run_is_cancelled_from_its_page(site, tab, tmp_path):
    inputs, _ = gates(tmp_path, 1)
    run = site.submit("unwanted", GATED, inputs=inputs)
    tab.open(site.link)
    tab.open(f"{site.url}/status/runs/{run}")
    tab.find(".graph .badge", "running")
    tab.click("summary", "Cancel…")
    tab.click("button", "Cancel this run")
    tab.find("h1", "cancelled")
    assert tab.texts(".graph .state .badge") == ["stopped"] and tab.count(".finding") == 1
