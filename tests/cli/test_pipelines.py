"""`asyncmr run` on a job file that has `pipeline()`."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.fleet import asyncmr, command, output_lines, wait_until
from tests.user import write

SPLITTING = """
def measure(word):
    mr.increment("measured")
    return {"word": word, "length": len(word)}

def pipeline(inputs: list[str], least: int = 2, count: bool = False):
    words = mr.read(inputs).flat_map(str.split).map(measure).persist()
    if count:
        print("there are", words.count())
    long, short = words.split(lambda row: row["length"] >= least)
    return {"long": long.to(mr.jsonl()), "short": short.map(lambda row: row["word"])}
"""


@pytest.fixture
def remotely(running, monkeypatch):
    monkeypatch.setenv("ASYNCMR_TOKEN", running.env["ASYNCMR_TOKEN"])
    return "--master", running.url


def receipt():
    return json.loads(Path("out/_SUCCESS").read_text())


@pytest.mark.parametrize("flags", [(), ("--count",)])
def test_parameters_are_flags_and_outputs_are_named(call, flags):
    write({"p.py": SPLITTING, "in": "a bb ccc\n"})
    code, text = call("run", "p.py", "in", "-o", "out", "--least", 3, "--sequential", *flags)
    assert code == 0, text
    assert (output_lines("out/short"), receipt()["counters"]["measured"]) == (["a", "bb"], 3)
    assert text.splitlines()[-1].endswith(": long (1 file, 26 B), short (1 file, 5 B) in out")
    steps = 3 if flags else 1  # With no action to reuse them, the records are not kept by a step.
    assert text.count("p.py: ") == steps
    assert "--least LEAST" in call("run", "p.py", "--help")[1]


def test_a_detached_pipeline_needs_nothing_of_its_client(call, running, remotely):
    write({"p.py": SPLITTING, "in": "a bb ccc\n"})
    code, text = call("run", "p.py", "in", "-o", "out", "--count", "--detach", *remotely)
    counted, job = text.splitlines()[:2]
    assert (code, counted) == (0, "there are 3")
    assert running.wait_for(job).state == "succeeded"
    for which in (("--task", "stage-1-0"), ("--attempt", "stage-1-0-1")):
        assert "== stage-1-0-1 on " in call("logs", job, *which, *remotely)[1]
    assert (output_lines("out/short"), receipt()["counters"]["measured"]) == (["a"], 3)


def test_items_of_the_files_own_classes_reach_a_cluster(call, remotely):
    source = """
        from dataclasses import dataclass

        @dataclass
        class Cell:
            size: int

        def double(n):
            return 2 * n

        def pipeline(gpus: int = 1):
            (back,) = mr.items([Cell(gpus)]).collect()
            assert type(back) is Cell
            return mr.items([(double, back), (str, Cell(0))]).map(lambda pair: 6 // pair[0](pair[1].size))
    """
    write({"p.py": source})
    code, text = call(
        "run", "p.py", "-o", "out", "--gpus", 3, "--skip-bad-records", 1, "--report", "r.html", *remotely
    )
    assert code == 0, text
    assert output_lines("out") == ["1"]
    assert "mr.items, record 2" in Path("out/_skipped.jsonl").read_text()
    assert "p.py" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("other", "line"),
    [
        ("job = mr.Job(map=lambda line: ['job'])", "job"),
        ("async def main(cluster, inputs, output): mr.items(['main']).write(output)", "main"),
        ("def main(argv): pass", "pipeline"),
        ("async def main(): pass", "pipeline"),
    ],
)
def test_main_and_job_win(call, other, line):
    write({"p.py": f"def pipeline(inputs): return mr.items(['pipeline'])\n{other}", "in": "x\n"})
    assert call("run", "p.py", "in", "-o", "out", "--sequential")[0] == 0
    assert output_lines("out") == [line]


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        ("def pipeline(): mr.items([1])", [], "returned the wrong thing: give a dataset, dataset.to(writer)"),
        ("def pipeline(): return mr.items([1]).split(bool)", [], "not a tuple of datasets"),
        ("def pipeline(): return {'a/b': mr.items([1])}", [], "it has a slash"),
        ("def pipeline(): return mr.items([1]).map(5)", [], "pipeline() in p.py failed at line 2"),
        ("def pipeline(): return 1 / 0", [], "ZeroDivisionError"),
        ("def pipeline(): return mr.items([1])", ["in"], "has no parameter `inputs`"),
        ("def pipeline(inputs): return mr.read(inputs)", [], "required: INPUT"),
        ("async def pipeline(): return mr.items([1])", [], "make it a plain `def`"),
        ("pipeline = mr.items([1])", [], "is no function"),
    ],
)
def test_a_wrong_pipeline_gets_a_short_message(call, source, inputs, message):
    write({"p.py": source})
    code, text = call("run", "p.py", *inputs, "-o", "out", "--sequential")
    assert code == 2
    assert message in text
    assert len(text.splitlines()) <= 6
    assert not Path("out").exists()


STOPPING = """
import os, time

def noted(n):
    with open("calls", "a") as file:
        file.write(".")
    return n

def held(n):
    open("held", "w").close()
    while not os.path.exists("gate"):
        time.sleep(0.01)
    return n

def pipeline(early: bool = False):
    numbers = mr.items([1, 2, 3]).map(noted).persist()
    for _ in range(2):
        numbers = numbers.limit(3).persist()
        numbers.count()
    total = sum(numbers.map(held if early else abs).collect())
    return numbers.map(held).map(lambda n: n * total)
"""


@pytest.mark.long
def test_a_killed_pipeline_resumes_without_repeating_its_actions(here):
    write({"p.py": STOPPING})
    arguments = ("run", "p.py", "-o", "out", "--no-backups")
    with subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL) as process:
        wait_until(Path("held").exists)
        process.kill()
    Path("gate").touch()
    done = asyncmr(*arguments, "--resume")
    assert done.returncode == 0, done.stderr
    assert (output_lines("out"), Path("calls").read_text()) == (["6", "12", "18"], "...")


@pytest.mark.long
def test_one_interrupt_stops_an_action_inside_a_pipeline(here):
    write({"p.py": STOPPING})
    with subprocess.Popen(command("run", "p.py", "-o", "out", "--early"), stderr=subprocess.PIPE) as process:
        wait_until(Path("held").exists)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith(b"asyncmr: interrupted\n")
    assert process.returncode == 130
    assert {path.name for path in here.iterdir()} <= {"p.py", "calls", "held", "__pycache__"}
