"""`--run-id` makes a command safe to repeat, on this machine and on a cluster."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_resume import DRIVER, FAILING, GATE, JOB, TOTALS, calls, redone
from tests.fleet import ROOT, asyncmr, command, is_alive, output_lines, wait_until
from tests.user import write

pytestmark = pytest.mark.long


class Scheduled:
    """Gives one command again and again. Workers run in the same folder, so they see the gates."""

    def __init__(self, fleet, where):
        self.fleet, self.scratch = fleet, fleet.folder / "client-scratch"
        fleet.env["ASYNCMR_SCRATCH_DIR"] = str(self.scratch)
        self.arguments = ["run", "job.py", "in", "-o", "out", "--maps", 4, "--json", "--no-backups", *where]

    def start(self, *flags):
        return self.fleet.spawn("client", command(*self.arguments, *flags))

    def start_until(self, gate, *flags):
        write({f"../gate {gate}": ""})
        client = self.start(*flags)
        wait_until(lambda: calls()[gate] or client.process.poll() is not None)
        assert client.process.poll() is None, client.log
        return client

    def run(self, *flags):
        done = asyncmr(*self.arguments, *flags, env=self.fleet.env)
        return done.returncode, json.loads(done.stdout)

    def leftovers(self):
        return [*self.scratch.glob("*"), *Path().glob("_asyncmr*"), *Path().glob("*/_temporary")]


def kill(client):
    processes = client.descendants()
    client.kill()
    wait_until(lambda: not any(map(is_alive, processes)))


def answer_of(client):
    code = client.process.wait(60)
    return code, json.loads(next(line for line in client.log.splitlines() if line.startswith("{")))


@pytest.fixture(params=["embedded", "cluster"])
def scheduled(request, fleet, here):
    gate = GATE.replace("../", f"{here.parent}/")
    write({"gate.py": gate, "../calls": ""} | {f"in/{number}": f"{number}\n" for number in range(1, 5)})
    if request.param == "embedded":
        return Scheduled(fleet, ["--slots", 1])
    return Scheduled(fleet, ["--master", fleet.start(workers=1, worker_timeout=1.5).url])


NAME = ("--run-id", "daily.scheduled__2027-01-08T00:00:00+00:00")


def test_two_copies_do_the_work_once_and_a_third_finds_it_done(scheduled):
    write({"job.py": JOB, "../gate map 1": ""})
    copies = [scheduled.start(*NAME), scheduled.start(*NAME)]
    wait_until(lambda: any("Joining" in each.log for each in copies))
    assert scheduled.run(*NAME, "--times", 2)[1]["reason"] == "run id taken"
    os.remove("../gate map 1")
    first, second = map(answer_of, copies)
    assert first == second == scheduled.run(*NAME)
    assert (first[0], first[1]["id"], first[1]["counters"]["lines"]) == (0, NAME[1], 4)
    assert (output_lines("out"), redone(), scheduled.leftovers()) == (TOTALS, set(), [])
    assert scheduled.run(*NAME, "--times", 2)[1]["reason"] == "run id taken"
    assert scheduled.run("--run-id", "other")[1]["reason"] == "output exists" and not scheduled.leftovers()
    shutil.rmtree("out")
    assert scheduled.run(*NAME) == first and output_lines("out") == TOTALS


@pytest.mark.parametrize("scheduled", ["cluster"], indirect=True)
def test_a_detached_retry_uses_what_a_failure_has_kept(scheduled, here):
    write({"job.py": FAILING.replace("../", f"{here.parent}/")})
    assert scheduled.run(*NAME, "--max-attempts", 1)[1]["reason"] == "task failed"
    write({"../mended": "", "../gate reduce 2": ""})
    for _ in ("submits", "finds it going"):
        done = asyncmr(*scheduled.arguments, *NAME, "--detach", env=scheduled.fleet.env)
        assert json.loads(done.stdout)["state"] == "running" and NAME[1] in done.stderr.splitlines()
        assert list(Path().glob("_asyncmr-kept-*/cache"))
    os.remove("../gate reduce 2")
    assert scheduled.fleet.cli("wait", NAME[1]).returncode == 0
    assert scheduled.run(*NAME, "--detach")[1]["state"] == "succeeded"
    assert (output_lines("out"), redone(), scheduled.leftovers()) == (TOTALS, {"reduce 2"}, [])


def test_a_refused_job_leaves_nothing_and_its_name_is_free(scheduled):
    write({"job.py": JOB})
    scheduled.arguments[2] = "typo"
    assert scheduled.run(*NAME)[1]["reason"] == "input missing" and not scheduled.leftovers()
    scheduled.arguments[2] = "in"
    assert scheduled.run(*NAME)[0] == 0 and output_lines("out") == TOTALS


@pytest.mark.parametrize(
    ("scheduled", "flags"),
    [("embedded", NAME), ("cluster", NAME), ("cluster", ("--resume", "--serve-files"))],
    indirect=["scheduled"],
)
def test_a_killed_driver_is_finished_with_no_finished_work_repeated(scheduled, flags):
    write({"job.py": DRIVER})
    kill(scheduled.start_until("round 2 of 4", *flags))
    os.remove("../gate round 2 of 4")
    status, said = scheduled.run(*flags)
    assert (status, output_lines("out"), output_lines("out-numbers")) == (
        0,
        ["8", "16", "24", "32"],
        list("1234"),
    )
    assert all(name.startswith("round 2") for name in redone())  # The one task that was going.
    assert said["counters"]["output_records"] == 6 * 4
    assert not scheduled.leftovers()
    if flags == NAME:
        assert scheduled.run(*flags) == (0, said) and calls()["last 8"] == 1


def test_a_copy_that_has_joined_ends_as_the_run_does_and_a_retry_goes_on(scheduled):
    failing = DRIVER + "\n        assert os.path.exists('mended')"
    write({"job.py": failing})
    first = scheduled.start_until("last 8", *NAME)
    second = scheduled.start(*NAME)
    second.wait_for_log("Joining")
    os.remove("../gate last 8")
    status, said = answer_of(first)
    assert (status, said["reason"]) == (1, "driver failed") and answer_of(second) == (status, said)
    write({"mended": ""})
    assert (scheduled.run(*NAME)[0], redone(), scheduled.leftovers()) == (0, set(), [])


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("job = mr.Job(map=lambda line: [passing('work') or line])", ["--single-file"]),
        ("async def main(cluster, inputs, output): passing('work'); open(output, 'w').write('1')", []),
    ],
    ids=["single file", "a driver's own file"],
)
@pytest.mark.parametrize("scheduled", ["embedded"], indirect=True)
def test_an_output_with_no_receipt_is_done_until_it_changes(scheduled, source, flags):
    write({"job.py": f"from gate import passing\n{source}"})
    first = scheduled.run(*NAME, *flags)
    work = calls()["work"]
    assert first[0] == 0 and scheduled.run(*NAME, *flags) == first and calls()["work"] == work
    write({"out": "another's"})
    assert scheduled.run(*NAME, *flags)[1]["reason"] == "output exists"
    os.remove("out")
    assert scheduled.run(*NAME, *flags) == first and calls()["work"] == 2 * work


def test_parameters_are_compared_as_they_were_typed(here, call):
    job = """
        class Unit:
            def __init__(self, name): self.name = name
        def job(unit: Unit, other: Unit = "m", tags: set[str] = (), loud: bool = False):
            return mr.Job(map=lambda line: [f"{unit.name} {other.name} {sorted(tags)} {loud}"])"""
    write({"job.py": job, "in/a": "1\n"})

    def status(flags):
        return asyncmr("run", "job.py", "in", "-o", "out", *NAME, *flags.split()).returncode

    assert status("--unit kg --tags a b --loud") == 0 and output_lines("out") == ["kg m ['a', 'b'] True"]
    write({"job.py": job.replace('"m"', '"km"').replace("False", "True")})
    assert status("--loud --tags b a --unit=kg") == 0
    assert status("--unit g --tags a b --loud") == status("--unit kg --tags a b --no-loud") == 2


def test_a_stream_may_be_retried_with_other_sizes_but_not_other_commands(here, call):
    write({"in/a": "1\n"})
    arguments = ("stream", "in", "-o", "out", "--mapper", "cat", *NAME, "--reducer")
    assert call(*arguments, "cat", "--reducers", 1)[0] == 0
    assert call(*arguments, "cat", "--reducers", 2) == (0, f"The run {NAME[1]} is done\n")
    assert call(*arguments, "uniq", "--reducers", 1)[0] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="the recipe uses GNU date")
def test_the_cron_recipe_waits_for_its_input_and_then_runs_once(here):
    (line,) = re.findall(r"^0 \* \* \* \* (.*)", (ROOT / "docs/runs.md").read_text(), re.MULTILINE)
    write({"hits/hits.py": "job = mr.Job()"})
    os.symlink(sys.prefix, "hits/.venv")

    def shell(text):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(here)}
        return subprocess.run(["/bin/sh", "-c", text], env=env, capture_output=True, text=True, timeout=60)

    line, day = line.replace(r"\%", "%"), shell("date -d yesterday +%F").stdout.strip()
    assert "does not exist" in shell(line).stderr
    write({f"hits/logs/{day}/a": "1\n"})
    assert shell(line).returncode == 0 and output_lines(f"hits/out/{day}") == ["1"]
    again = shell(line)
    assert (again.returncode, again.stderr) == (0, f"The run hits-{day} is done\n")
