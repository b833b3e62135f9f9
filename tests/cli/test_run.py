"""`asyncmr run`: parameters, Ctrl-C and sequential runs."""

import gzip
import os
import signal

import pytest

from tests.fleet import TOKEN, WORKLOADS, asyncmr, command, is_alive, output_lines, wait_until
from tests.user import write

TYPED = '''
    """What this job is for."""
    import datetime, decimal, enum, pathlib, typing
    import asyncmr as mr
    class Colour(enum.Enum):
        RED = 1
        BLUE = 2
    def job(
        name: str, top_k: int = 3, rate=0.5, exact: bool = True, limit: "int | None" = None,
        mode: typing.Literal["a", "b"] = "a", colour: Colour = Colour.RED, sizes: tuple[int, ...] = (),
        tags: set[str] | None = None, day: datetime.date | None = None, price=decimal.Decimal(1),
        table: pathlib.Path | None = None,
    ):
        shown = [f"{key}={value!r}" for key, value in locals().items()]
        return mr.Job(map=lambda line: shown)'''


def test_parameters_are_typed_flags(call):
    write({"job.py": TYPED, "in.txt": "a\n"})
    flags = "--name x --top-k 5 --rate 2 --no-exact --limit 1 --mode b --colour BLUE --sizes 1 2 --tags t"
    more = "--day 2020-01-02 --price 1.10 --table t.csv"
    status, said = call("run", "--sequential", "job.py", "in.txt", "-o", "out", *f"{flags} {more}".split())
    assert status == 0, said
    assert output_lines("out") == [
        *("name='x'", "top_k=5", "rate=2.0", "exact=False", "limit=1", "mode='b'"),
        *("colour=<Colour.BLUE: 2>", "sizes=(1, 2)", "tags={'t'}", "day=datetime.date(2020, 1, 2)"),
        *("price=Decimal('1.10')", "table=PosixPath('t.csv')"),
    ]
    for wrong, phrase in (("--price=x", "not a valid Decimal"), ("--mode=c", "not one of a, b")):
        status, said = call("run", "job.py", "in.txt", "-o", "other", "--name=x", wrong)
        assert (status, phrase in said) == (2, True), said


def test_help_lists_a_job_files_parameters(call):
    write({"job.py": TYPED})
    status, said = call("run", "job.py", "--help")
    assert status == 0
    assert all(text in said for text in ("What this job is for.", "--top-k", "(default 3)", "{RED,BLUE}"))


def test_a_file_that_is_also_a_script_runs_its_job(call):
    source = "job = mr.Job()\nasync def main(): 1 / 0\nif __name__ == '__main__': 1 / 0"
    write({"job.py": source, "in.txt": "a\n"})
    assert call("run", "job.py", "in.txt", "-o", "out", "--sequential")[0] == 0


STUCK = """
    import pathlib, time
    def stuck(record):
        pathlib.Path({began!r}).touch()
        time.sleep(600)
    async def main(cluster, inputs, output):
        await cluster.run(mr.Job(map=stuck), await cluster.run(mr.Job(), inputs), output)"""


@pytest.mark.parametrize("where", ["embedded", "sequential", "cluster"])
def test_ctrl_c_cancels_and_cleans_up(fleet, running, here, tmp_path, where):
    write({"job.py": STUCK.format(began=str(tmp_path / "began")), "in.txt": "a\n"})
    flags = {"embedded": [], "sequential": ["--sequential"], "cluster": ["--master", running.url]}[where]
    client = fleet.spawn(
        "client",
        command("run", "job.py", "in.txt", "-o", "out", *flags),
        env={"ASYNCMR_SCRATCH_DIR": str(tmp_path / "scratch")},
        process_group=0,
        # A test run in the background of a shell inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "began").exists)
    processes = client.descendants()
    assert any(name.startswith("_asyncmr-") for name in os.listdir())
    os.killpg(client.process.pid, signal.SIGINT)
    assert client.process.wait(60) == 130
    assert client.log.endswith("asyncmr: interrupted\n") and "Traceback" not in client.log
    assert sorted(os.listdir()) == ["in.txt", "job.py"]
    assert not list((tmp_path / "scratch").glob("*"))
    assert not any(map(is_alive, processes))


def test_cancel_ends_a_job_and_removes_its_files(running, call, monkeypatch):
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)
    write({"job.py": "import time\njob = mr.Job(map=lambda line: time.sleep(600))", "in.txt": "a\n"})
    status, said = call("run", "job.py", "in.txt", "-o", "out", "--master", running.url, "--detach")
    job = said.strip()
    assert (status, running.status(job).state) == (0, "running")
    assert call("cancel", job, "--master", running.url) == (0, f"job {job} is cancelled\n")
    assert not os.path.exists("out")
    status, said = call("cancel", "no-such-job", "--master", running.url)
    assert (status, "asyncmr jobs" in said) == (2, True)


def test_only_maps_runs_those_tasks_alone(call):
    job = "job = mr.Job(map=lambda line: [(mr.current_task().number, line)], reduce=mr.values)"
    write({"job.py": job} | {f"in/{number}": f"{number}\n" for number in range(5)})
    flags = ("--sequential", "--maps", 5, "--only-maps", "0,2-3")
    assert call("run", "job.py", "in", "-o", "out", *flags)[0] == 0
    assert output_lines("out") == ["0", "2", "3"]


@pytest.mark.parametrize(("last", "code"), [("c", 0), ("q", 1)])
def test_breakpoint_works_in_a_sequential_run(here, last, code):
    job = "def mapper(line):\n    breakpoint()\n    yield line\njob = mr.Job(map=mapper)"
    write({"job.py": job, "in.txt": "needle\n"})
    done = asyncmr("run", "job.py", "in.txt", "-o", "out", "--sequential", input=f"p line * 2\n{last}\n")
    assert (done.returncode, "'needleneedle'" in done.stdout) == (code, True), done.stderr
    assert os.path.exists("out") == (code == 0)


@pytest.mark.long
def test_a_sequential_run_writes_the_same_bytes_as_slots(here):
    job = "job = mr.Job(map=lambda line: [(len(word), word) for word in set(line.split())], reduce=mr.values)"
    write({"job.py": job})
    for name, flags in (("slots", []), ("alone", ["--sequential"])):
        done = asyncmr("run", "job.py", WORKLOADS / "*.py", "-o", name, "--reducers", 2, *flags)
        assert done.returncode == 0, done.stderr
    assert output_lines("slots") == output_lines("alone") != []


def test_the_summary_counts_the_stored_bytes_of_a_compressed_input(call, here):
    (here / "in.gz").write_bytes(stored := gzip.compress(b"line\n" * 1000))
    write({"job.py": "job = mr.Job(map=lambda line: None)"})
    printed = call("run", "job.py", "in.gz", "-o", "out", "--sequential")[1]
    assert f"1,000 records ({len(stored)} B) in" in printed
