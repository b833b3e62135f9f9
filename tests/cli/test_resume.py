"""`--resume` goes on after kill -9 or a power cut, and runs again what has changed."""

import os
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from asyncmr.storage import store_for
from tests.fleet import asyncmr, command, is_alive, output_lines, wait_until
from tests.s3_server import s3_server
from tests.user import write

# Each call of `passing` is logged, and the one that GATE names waits while that file exists.
# It looks through C, or the gate would count as something that the task has read.
GATE = """
    import ctypes, time
    def passing(name):
        with open("../calls", "a") as log:
            print(name, file=log)
        while ctypes.CDLL(None).access(f"../gate {name}".encode(), 0) == 0:
            time.sleep(0.01)"""

JOB = """
    from gate import passing
    def job(times: int = 1):
        def mapper(line):
            passing(f"map {line}")
            mr.increment("lines")
            return [(key, int(line) * times) for key in range(3)]
        def total(key, values):
            passing(f"reduce {key}")
            yield key, sum(values)
        return mr.Job(map=mapper, reduce=total, partition=lambda key, _: key, reducers=3)"""

DRIVER = """
    import dataclasses, os
    from gate import passing
    SKIPPED = {"some", "set", "of", "words"}
    @dataclasses.dataclass
    class Box:
        number: int
    async def main(cluster, inputs, output, chance: bool = False):
        step = await cluster.run(mr.Job(map=lambda line: [Box(int(line))]), inputs)
        await cluster.run(mr.Job(map=lambda box: [box.number]), step, output + "-numbers")
        for turn in range(3):
            def double(box):
                passing(f"round {turn} of {box.number}")
                return [Box(2 * box.number)] if "word" not in SKIPPED else []
            before, step = step, await cluster.run(mr.Job(map=double), step, maps=1)
            before.delete()
        salt = os.urandom(8) if chance else b"same"
        def last(box):
            passing(f"last {box.number}" if salt else "")
            yield box.number
        await cluster.run(mr.Job(map=last), step, output)"""

ARGUMENTS = ("run", "job.py", "in", "-o", "out", "--slots", 1, "--maps", 4)
TOTALS = ["0\t10", "1\t10", "2\t10"]


def calls():
    return Counter(Path("../calls").read_text().splitlines())


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("ASYNCMR_SCRATCH_DIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def crash(fleet, here, scratch):
    """Runs the job file until it reaches the gate, and kills it there."""
    write({"gate.py": GATE, "../calls": ""} | {f"in/{number}": f"{number}\n" for number in range(1, 5)})

    def run_to(gate, source, *flags):
        write({f"../gate {gate}": ""} | ({"job.py": source} if source else {}))
        before = calls()[gate]
        client = fleet.spawn("client", command(*ARGUMENTS, *flags), {"ASYNCMR_SCRATCH_DIR": str(scratch)})
        wait_until(lambda: calls()[gate] > before or client.process.poll() is not None)
        assert client.process.poll() is None, client.log
        processes = client.descendants()
        client.kill()
        wait_until(lambda: not any(map(is_alive, processes)))
        os.remove(f"../gate {gate}")

    return run_to


def resume(scratch, *flags):
    done = asyncmr(*ARGUMENTS, "--resume", *flags)
    assert done.returncode == 0, done.stderr
    assert not os.listdir(scratch)
    assert not [*Path().glob("_asyncmr*"), *Path().glob("*/_temporary")]
    return done.stderr


def redone():
    return {name for name, times in calls().items() if times > 1}


def test_a_job_goes_on_from_its_finished_tasks_however_often_it_is_killed(crash, scratch):
    crash("map 4", JOB)
    crash("reduce 2", None, "--resume")
    assert "lines = 4" in resume(scratch, "--slots", 2)
    assert output_lines("out") == TOTALS
    assert redone() == {"map 4", "reduce 2"}


@pytest.mark.long
def test_a_driver_goes_on_from_its_finished_steps_and_remakes_a_deleted_output(crash, scratch):
    crash("round 0 of 1", DRIVER)
    shutil.rmtree("out-numbers")
    crash("round 2 of 4", None, "--resume")
    resume(scratch)
    assert (output_lines("out"), output_lines("out-numbers")) == (["8", "16", "24", "32"], list("1234"))
    assert redone() == {"round 0 of 1", "round 2 of 4"}


def zero_the_end(path):
    data = path.read_bytes()
    path.write_bytes(data[:-40].ljust(len(data), b"\0"))


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("worker-*/**/*", halve),
        ("worker-*/job-*/*/*[0-9]*", zero_the_end),
        ("cache/*/*", halve),
        ("cache/*/*", Path.unlink),
    ],
)
@pytest.mark.long
def test_a_power_cut_costs_only_time(crash, scratch, pattern, damage):
    crash("reduce 1", JOB)
    files = [path for path in scratch.glob(f"*/{pattern}") if path.is_file()]
    assert files
    for path in files:
        damage(path)
    assert "lines = 4" in resume(scratch)
    assert output_lines("out") == TOTALS


def test_nothing_is_lost_by_forgetting_the_flag_and_only_what_has_changed_runs_again(crash, scratch, call):
    crash("reduce 1", JOB)
    status, said = call(*ARGUMENTS)
    assert (status, "go on with --resume" in said) == (2, True), said
    assert "--resume" in call("run", "job.py", "out", "-o", "other")[1]
    write({"in/2": "7\n"})
    resume(scratch)
    assert output_lines("out") == ["0\t15", "1\t15", "2\t15"]
    assert (calls()["map 1"], calls()["map 7"]) == (1, 1)


@pytest.mark.long
def test_another_parameter_gives_its_own_answer(crash, scratch):
    crash("reduce 1", JOB)
    resume(scratch, "--times", 2)
    assert output_lines("out") == ["0\t20", "1\t20", "2\t20"]


@pytest.mark.long
def test_a_given_cache_serves_and_overwrite_is_remembered(crash, scratch, call):
    write({"other.py": "job = mr.Job()"})
    assert call("run", "other.py", "in/1", "-o", "out", "--sequential")[0] == 0
    crash("reduce 1", JOB, "--cache", "../cache", "--overwrite")
    assert not list(scratch.glob("*/cache"))
    resume(scratch, "--cache", "../cache")
    assert (output_lines("out"), redone()) == (TOTALS, {"reduce 1"})


@pytest.mark.long
def test_a_failure_keeps_the_finished_steps_only_if_asked(crash, scratch, call):
    write(
        {
            "job.py": DRIVER.replace(
                "        salt =", "        assert os.path.exists('mended')\n        salt ="
            )
        }
    )
    assert call(*ARGUMENTS)[0] == 1 and not [*scratch.iterdir(), *Path().glob("_asyncmr*")]
    shutil.rmtree("out-numbers")
    assert call(*ARGUMENTS, "--resume")[0] == 1
    write({"mended": ""})
    resume(scratch)
    assert output_lines("out") == ["8", "16", "24", "32"] and calls()["round 2 of 4"] == 2


@pytest.mark.long
def test_a_drivers_single_file_is_replaced_only_while_it_is_the_runs_own(crash, scratch, call):
    job = """
        from gate import passing
        async def main(cluster, inputs, output, times: int = 1):
            await cluster.run(mr.Job(map=lambda line: [line * times]), inputs, "one", single_file=True)
            await cluster.run(mr.Job(map=lambda line: [passing("last") or line]), "one", output)"""
    crash("last", job)
    crash("last", None, "--resume", "--times", 2)
    assert Path("one").read_text() == "11\n22\n33\n44\n"
    write({"one": "somebody else's"})
    status, said = call(*ARGUMENTS, "--resume")
    assert (status, "exists" in said, Path("one").read_text()) == (1, True, "somebody else's")


@pytest.mark.long
def test_a_run_into_an_object_store_outlasts_its_own_lock_and_reuses_what_it_staged(
    crash, scratch, call, fleet, monkeypatch
):
    monkeypatch.setattr("asyncmr.storage.lease.STALE_SECONDS", 3)
    with s3_server() as s3:
        fleet.env |= s3.env
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        crash("reduce 2", JOB, "-o", out := f"{s3.url}/out")
        assert store_for(out).stat(f"{out}/_temporary/_lock")
        status, said = call(*ARGUMENTS, "-o", out, "--resume")
        assert (status, redone()) == (0, {"reduce 2"}), said
        assert len(store_for(out).walk(out)) == 4 and call("verify", out)[0] == 0


FAILING = JOB.replace(
    "            yield key",
    "            assert key < 2 or os.path.exists('../mended')\n            yield key",
).replace("    from gate", "    import os\n    from gate")
ONCE = ("--max-attempts", 1, "--no-backups")


@pytest.fixture
def failing(crash):
    """The job's last reducer fails until `../mended` exists."""
    write({"job.py": FAILING})


@pytest.mark.parametrize("disks", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_failure_keeps_the_finished_tasks_of_its_step(failing, scratch, call, monkeypatch, disks):
    if disks == 2 and not os.path.isdir("/dev/shm"):
        pytest.skip("no /dev/shm to be a second disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if disks == 2 else scratch.parent) as folder:
        monkeypatch.setenv("ASYNCMR_SCRATCH_DIR", folder)
        assert call(*ARGUMENTS, *ONCE, "--resume")[0] == 1 and not os.path.exists("out")
        write({"../mended": ""})
        assert "lines = 4" in resume(Path(folder))
    assert (output_lines("out"), redone()) == (TOTALS, {"reduce 2"})


@pytest.mark.long
def test_what_a_failure_kept_is_deleted_even_if_the_scratch_folder_was_lost(failing, scratch, call):
    assert call(*ARGUMENTS, *ONCE, "--resume")[0] == 1 and list(Path().glob("_asyncmr*/*/*.data"))
    shutil.rmtree(scratch)
    write({"../mended": ""})
    resume(scratch)


@pytest.mark.long
def test_a_failure_keeps_the_parts_that_it_staged_in_an_object_store(failing, scratch, call, monkeypatch):
    with s3_server() as s3:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        arguments = (*ARGUMENTS, *ONCE, "-o", f"{s3.url}/out", "--run-id", "daily")
        assert call(*arguments)[0] == 1
        write({"../mended": ""})
        status, said = call(*arguments)
        assert (status, redone()) == (0, {"reduce 2"}), said
        assert len(store_for(s3.url).walk(s3.url)) == 4 and call("verify", f"{s3.url}/out")[0] == 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "gate", "flags"),
    [(JOB, "reduce 2", ["--resume"]), (JOB, "reduce 2", []), (DRIVER, "round 1 of 2", [])],
    ids=["resumable", "job", "driver"],
)
def test_ctrl_c_keeps_the_finished_tasks_only_if_asked(crash, scratch, fleet, source, gate, flags):
    write({"job.py": source, f"../gate {gate}": ""})
    client = fleet.spawn(
        "client", command(*ARGUMENTS, *flags, "--json"), {"ASYNCMR_SCRATCH_DIR": str(scratch)}
    )
    wait_until(lambda: calls()[gate])
    client.process.send_signal(signal.SIGINT)
    assert client.process.wait(60) == 130 and '"reason": "interrupted"' in client.log
    os.remove(f"../gate {gate}")
    if flags:
        resume(scratch)
        assert (output_lines("out"), redone()) == (TOTALS, {gate})
    assert not [*scratch.iterdir(), *Path().glob("_asyncmr*"), *Path().glob("*/_temporary")]


def test_a_long_loops_deleted_results_are_bounded(here, scratch, call, monkeypatch):
    monkeypatch.setattr("asyncmr.client.kept_work._TRIM_SECONDS", 0)
    monkeypatch.setattr("asyncmr.client.kept_work.LEAST_HELD_BYTES", 0)
    monkeypatch.setattr("asyncmr.client.kept_work.HELD_STEPS", 3)
    job = """
        import glob
        async def main(cluster, inputs, output):
            first = step = await cluster.run(mr.Job(map=lambda line: [1]), inputs, maps=1)
            for _ in range(12):
                before, step = step, await cluster.run(mr.Job(map=lambda n: [n + 1]), step, maps=1)
                if before is not first:
                    before.delete()
            print("links:", len(glob.glob("_asyncmr-*/v1/*.data")))"""
    write({"job.py": job, "in/1": "1\n"})
    assert "links: 6" in call(*ARGUMENTS)[1]  # Three deleted results, one deleted since, and two that live.


@pytest.mark.long
@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_a_step_that_depends_on_chance_runs_again_and_overwrite_starts_afresh(crash, scratch, flag):
    crash("last 16", DRIVER, "--chance")
    run = asyncmr(*ARGUMENTS, "--chance", flag)
    assert run.returncode == 0, run.stderr
    assert output_lines("out") == ["8", "16", "24", "32"]
    assert calls()["last 8"] > 1
    assert calls()["round 0 of 1"] == 1 + (flag == "--overwrite")
    assert not [*scratch.iterdir(), *Path().glob("_asyncmr*")]


def test_an_output_that_another_run_has_written_since_is_not_replaced(crash, call):
    crash("map 2", JOB)
    write({"other.py": "job = mr.Job()"})
    assert call("run", "other.py", "in/1", "-o", "out", "--overwrite", "--sequential")[0] == 0
    status, said = call(*ARGUMENTS, "--resume")
    assert (status, "exists" in said, output_lines("out")) == (2, True, ["1"]), said


@pytest.mark.long
def test_a_run_that_nobody_resumes_is_cleared_away_after_a_week(crash, scratch, call):
    crash("round 0 of 1", DRIVER)
    (folder,) = scratch.iterdir()
    os.utime(folder, (0, 0))
    assert list(Path().glob("_asyncmr*"))
    write({"other.py": "job = mr.Job()"})
    assert call("run", "other.py", "in", "-o", "other")[0] == 0
    assert not [*scratch.iterdir(), *Path().glob("_asyncmr*")]


def test_with_nothing_to_resume_the_job_just_runs(here, call):
    write({"job.py": "job = mr.Job()", "in/1": "a\n"})
    assert call(*ARGUMENTS, "--resume")[0] == 0
    assert output_lines("out") == ["a"]


TWO_STEPS = """
    import os, random
    from gate import passing
    {top}
    def first(line):
        passing(f"first {{line}}")
        yield {value}
    def second(number):
        passing(f"second {{number}}")
        yield number
    def last(number):
        passing("last")
        yield number
    async def main(cluster, inputs, output):
        made = await cluster.run(mr.Job(map=first), inputs, "made")
        await cluster.run(mr.Job(map=last), await cluster.run(mr.Job(map=second), made), output)"""

FROM_THE_ENVIRONMENT = {
    "a class attribute": ("class Config: factor = int(os.environ['FACTOR'])", "Config.factor"),
    "a method's global": (
        "FACTOR = int(os.getenv('FACTOR'))\n    class Config:\n        def get(self): return FACTOR",
        "Config().get()",
    ),
    "a member of a set": (
        "class Box:\n        __repr__ = lambda _: 'box'\n    box = Box()\n"
        "    box.n = int(os.environ['FACTOR'])\n    BOXES = {box}",
        "next(iter(BOXES)).n",
    ),
    "a variable that a task reads": ("", "int(os.environ['FACTOR'])"),
    "a variable that a module reads": ("import settings", "settings.FACTOR"),
    "the decimal context": (
        "import decimal\n    decimal.getcontext().prec = int(os.environ['FACTOR'])",
        "decimal.getcontext().prec",
    ),
    "a seed": ("random.seed(os.environ['FACTOR'])", "3 + 0 * random.getrandbits(8)"),
}


@pytest.mark.long
@pytest.mark.parametrize("what", FROM_THE_ENVIRONMENT)
def test_a_step_runs_again_if_what_it_takes_from_the_environment_has_changed(
    what, crash, scratch, fleet, monkeypatch
):
    top, factor = FROM_THE_ENVIRONMENT[what]
    write({"settings.py": "import os\nFACTOR = int(os.environ['FACTOR'])"})
    fleet.env["FACTOR"] = "2"
    crash("last", TWO_STEPS.format(top=top, value=f"int(line) * {factor}"))
    crash("last", None, "--resume")
    assert calls()["first 1"] == 1
    monkeypatch.setenv("FACTOR", "3")
    resume(scratch)
    assert output_lines("out") == ["3", "6", "9", "12"] and calls()["first 1"] == 2


@pytest.mark.long
def test_a_step_runs_again_in_another_time_zone(crash, scratch, fleet, monkeypatch):
    fleet.env["TZ"] = "XYZ-2"
    crash("last", TWO_STEPS.format(top="import time", value="int(line) * time.localtime(0).tm_hour"))
    monkeypatch.setenv("TZ", "XYZ-3")
    resume(scratch)
    assert output_lines("out") == ["3", "6", "9", "12"]


@pytest.mark.long
def test_when_a_step_with_a_named_output_runs_again_so_do_those_that_read_it(crash, scratch):
    write({"../factor": "2"})
    crash("last", TWO_STEPS.format(top="", value="int(line) * int(open('../factor').read())"))
    write({"../factor": "3"})
    shutil.rmtree("made")
    crash("last", None, "--resume")
    resume(scratch)
    assert output_lines("out") == output_lines("made") == ["3", "6", "9", "12"] and calls()["first 1"] == 2


@pytest.mark.long
def test_after_an_upgrade_every_step_runs_again(crash, scratch, tmp_path, monkeypatch):
    crash("last", TWO_STEPS.format(top="import pandas", value="line"))
    crash("last", None, "--resume")
    assert calls()["first 1"] == 1
    (tmp_path / "packages/library-2.0.dist-info").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"), prepend=os.pathsep)
    resume(scratch)
    assert output_lines("out") == list("1234") and calls()["first 1"] == calls()["second 1"] == 2


@pytest.mark.long
def test_an_input_that_was_rewritten_with_its_size_and_time_kept_is_read_again(crash, scratch):
    crash("map 4", JOB)
    before = os.stat("in/1")
    write({"in/1": "6\n"})
    os.utime("in/1", ns=(before.st_atime_ns, before.st_mtime_ns))
    resume(scratch)
    assert output_lines("out") == ["0\t15", "1\t15", "2\t15"]


@pytest.mark.long
def test_a_step_runs_again_if_the_class_of_the_values_that_it_reads_has_changed(crash, scratch):
    job = """
        from gate import passing
        class Price:
            rate = 1
        def last(rate):
            passing("last")
            yield rate
        async def main(cluster, inputs, output):
            prices = await cluster.run(mr.Job(map=lambda line: [Price()]), inputs)
            Price.rate = int(open("../rate").read())
            rates = await cluster.run(mr.Job(map=lambda price: [price.rate]), prices)
            await cluster.run(mr.Job(map=last), rates, output)"""
    write({"../rate": "2"})
    crash("last", job)
    write({"../rate": "3"})
    resume(scratch)
    assert output_lines("out") == ["3"] * 4
