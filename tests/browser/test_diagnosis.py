"""What the pages say of jobs that are slow, stuck or failing."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.browser import troubled
from tests.browser.tab import NARROW
from tests.fleet import Fleet, command, wait_until


@pytest.fixture(scope="session")
def ward(tmp_path_factory):
    """A cluster with slots to spare. Its jobs sleep, and go on for longer than the tests."""
    folder = tmp_path_factory.mktemp("ward")
    (folder / "in.txt").write_text(troubled.HOT_TEXT)
    (files := folder / "files").mkdir()
    (files / "large.txt").write_text("good\n" * 100)
    (files / "small.txt").write_text("bad\n")
    with Fleet(folder / "fleet") as fleet:
        fleet.start(workers=1, slots=8)

        def submit(name, source, *flags, inputs=folder / "in.txt"):
            (folder / f"{name}.py").write_text(source)
            return fleet.detach(folder / f"{name}.py", inputs, "-o", folder / name, *flags)

        jobs = {
            "hung": submit("hung", troubled.HUNG, "--maps", 1, "--task-timeout", 16, "--max-attempts", 100),
            "default": submit("default", troubled.HOT),
            "one": submit("one", troubled.HOT, "--reducers", 1),
            "four": submit("four", troubled.HOT, "--reducers", 4),
            "chatty": submit("chatty", troubled.CHATTY, "--maps", 1),
            "failed": submit(
                "failed", troubled.FAILS_TWO_WAYS, "--maps", 1, "--max-attempts", 2, inputs=files
            ),
        }
        (script := folder / "grouped.py").write_text(troubled.HOT_DATASET)
        fleet.spawn(
            "driver", command("run", script, folder / "in.txt", "-o", folder / "out", "--master", fleet.url)
        )
        (jobs["dataset"],) = wait_until(
            lambda: [each["id"] for each in json.loads(fleet.get("/api/jobs"))["jobs"] if each["plan"]]
        )
        yield SimpleNamespace(fleet=fleet, jobs=jobs, folder=folder)


@pytest.fixture
def visit(ward, tab):
    key = ward.fleet.master.wait_for_log(r"dashboard at \S+(\?key=\w+)")[1]
    return lambda job, below="": tab.open(f"{ward.fleet.url}/status/jobs/{ward.jobs[job]}{below}{key}")


@pytest.mark.parametrize("job", ["default", "one", "four", "dataset"])
def test_a_hot_key_is_named_while_its_reducer_runs(job, visit, tab):
    visit(job)
    tab.find("[data-part=finding-skew]", "'hot'")
    assert "running" in tab.text("h1")
    assert "slots will not shorten it" in tab.text(".finding")
    assert "More slots would help" not in tab.text()
    (row,) = tab.texts("[data-part=keys] tr")
    assert "'hot'" in row and 7500 <= int(re.search(r"≈ ([\d,]+)", row)[1].replace(",", "")) <= 8500


def test_a_slow_reducer_has_true_figures_and_its_slow_line(ward, visit, tab):
    visit("four")
    tab.find("[aria-label=Tasks]", "3 done · 1 running")
    tab.find(".heading", " min ")  # Its 8,000 values take over 13 minutes.
    assert re.search(r"about \d+ min.* left in reduce", tab.text(".heading"))
    assert "100%" not in tab.text("[data-part=running]") + tab.texts(".phases h2")[-1]
    assert "combined" not in tab.text()
    assert str(ward.folder / "four") in tab.text("[data-part=heading]")
    slowest = tab.find("[data-part=profile] tr").text
    assert "add" in slowest and "four.py, line 11" in slowest and "time.sleep(0.1 if" in slowest


def test_a_hung_task_shows_its_stack_and_when_it_times_out(visit, tab):
    visit("hung")
    said = tab.find("[data-part=finding-stuck]", "line 7, in look_up").text
    quiet, left = map(
        float, re.search(r"no progress for ([\d.]+) s.*times out in ([\d.]+) s", said, re.S).groups()
    )
    assert quiet + left == 16
    assert " left in " not in tab.text(".heading")
    tab.click("[data-part=finding-stuck] a")
    tab.find("#stack, #output", "in look_up")


def test_a_failure_has_its_file_its_exception_and_its_signal_also_on_a_phone(visit, tab):
    tab.resize(*NARROW)
    visit("failed")
    tab.find("h1", "failed")
    raised, crashed = tab.texts(".attempts td.wrap")
    assert (raised, crashed) == ("ValueError: 2 fields are wrong", "Its slot was killed by SIGSEGV")
    edges = "[...document.querySelectorAll('.attempts td')].map(cell => cell.getBoundingClientRect().right)"
    assert max(tab.evaluate(edges)) <= NARROW[0]
    visit("failed", "/attempts/map-0-2")
    assert "small.txt, one of 2 files" in tab.text(".heading")


def test_a_live_log_has_no_colour_codes_and_keeps_a_selection(visit, tab):
    visit("chatty", "/attempts/map-0-1")
    log = tab.find("#output pre", "red alert")
    assert "\x1b" not in log.get_property("textContent")
    select = "getSelection().setBaseAndExtent(arguments[0].firstChild, 0, arguments[0].firstChild, 300)"
    tab.evaluate(select, log)
    selected, heading = tab.evaluate("getSelection().toString()"), tab.text(".heading")
    for _ in range(2):  # The log's start moves on with each refresh.
        heading = wait_until(lambda before=heading: (now := tab.text(".heading")) != before and now)
    assert tab.evaluate("getSelection().toString()") == selected != ""
    shown = tab.text("#output pre")
    tab.evaluate("getSelection().removeAllRanges()")
    wait_until(lambda: tab.text("#output pre") != shown)


def test_not_found_shows_a_command_as_code(visit, ward, tab):
    visit("failed")
    tab.open(f"{ward.fleet.url}/status/jobs/nothing")
    assert tab.texts("main code") == ["asyncmr jobs"]
    assert "`" not in tab.text()
