"""Each mistake gives a short message that says what to do, and commits nothing."""

import gzip
import os
import socket

import pytest

import asyncmr as mr
from tests.fleet import TOKEN, output_lines
from tests.user import write

JOB = "job = mr.Job(map=lambda line: [(line, 1)], reduce=mr.sum)"
ARGUMENTS = ("run", "job.py", "in.txt", "-o", "out")


def check(outcome, code, *phrases):
    status, said = outcome
    assert status == code, said
    assert all(phrase in said for phrase in phrases), said
    assert len(said.splitlines()) <= 12 and "asyncmr/" not in said, said
    assert not os.path.exists("out")
    assert not [name for name in os.listdir() if name.startswith("_asyncmr")]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("walk job.py", "no command 'walk'"),
        ("run absent.py in.txt -o out", "cannot read the job file absent.py"),
        ("run in.txt job.py -o out", "the job file comes first"),
        ("run . job.py -o out", "the job file comes first"),
        ("job.py in.txt -o out", "try `asyncmr run job.py"),
        ("run job.py absent.txt -o out", "absent.txt does not exist"),
        ("run job.py *.log -o out", "No file matches"),
        ("run", "JOB.py, INPUT, -o/--output"),
        ("run job.py in.txt -o out --reducer 2", "unrecognized arguments: --reducer"),
        ("run job.py in.txt -o out --reducers 0", "--reducers must be a whole number from 1"),
        ("run job.py in.txt -o out --memory lots", "such as 256MB"),
        ("run job.py in.txt -o out --only-maps 0", "needs --sequential"),
        ("run job.py in.txt -o out --sequential --only-maps 5", "no map task 5"),
        ("run job.py in.txt -o out --include absent", "no such file"),
        ("run job.py . -o out", "overlaps the input"),
        ("run job.py in.txt -o job.py", "is a file"),
        ("run job.py in.txt -o ftp://host/out", "not supported"),
    ],
)
def test_a_wrong_command(call, arguments, phrase):
    write({"job.py": JOB, "in.txt": "a b\n"})
    status, said = call(*arguments.split())
    check((status, said.partition("\nusage:")[0]), 2, phrase)


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        ("job = (", ["does not import", "line 1", "SyntaxError"]),
        ("import absent_package", ["does not import", "line 1", "absent_package"]),
        ("import sys; sys.exit(0)", ["does not import", "SystemExit"]),
        ("work = mr.Job()", ["has no job", "job = mr.Job(...)"]),
        ("def main(cluster, inputs, output): pass", ["make it `async def main`"]),
        ("job = mr.Job(),", ["of type tuple"]),
        ("async def main(cluster): pass", ["must take (cluster, inputs, output)"]),
        ("def job(): return 3", ["returned 3", "return an mr.Job"]),
        ("def job(): return 1 / 0", ["job() in job.py failed", "ZeroDivisionError"]),
        ("def job(pattern): pass", ["required", "--pattern", "asyncmr run job.py --help"]),
        ("def job(maps=3): pass", ["parameter maps of job()", "--maps", "rename"]),
        ("def job(table: dict[str, int] = {}): pass", ["parameter table", "use str"]),
        ("job = mr.Job(reduce=sum)", ["use mr.sum"]),
    ],
)
def test_a_wrong_job_file(call, source, phrases):
    write({"job.py": source, "in.txt": "a\n"})
    check(call(*ARGUMENTS), 2, *phrases)


@pytest.mark.parametrize(
    ("function", "job", "phrases"),
    [
        ("f(x): yield x", "map=f, reduce=mr.sum", ["map function f", "'a'", "yield (key, value)"]),
        ("f(x): yield [x], 1", "map=f, reduce=mr.sum", ["map function f", "type list", "tuple"]),
        ("f(x): return x", "map=f", ["map function f", "bare str", "yield it"]),
        ("f(k, v): return k, 1", "map=pairs, reduce=f", ["reduce function f", "bare tuple", "yield it"]),
        (
            "f(k, v): yield 'other', 1",
            "map=pairs, combine=f, reduce=mr.values",
            ["combine function f", "key"],
        ),
        ("f(k, r): return r", "map=pairs, partition=f, reduce=mr.sum", ["partition function f", "0"]),
        ("f(k, v): yield len(v)", "map=pairs, reduce=f", ["list(values)"]),
        ("f(x): return [next(iter(()))]", "map=f", ["StopIteration"]),
        ("f(k, v): yield next(iter(()))", "map=pairs, reduce=f", ["StopIteration", "'a'"]),
        (
            "f(x): yield 1 / (x == 'a')",
            "map=f",
            ["in.txt, line 2: 'b'", 'job.py", line 3, in f', "yield 1 / (x", "--skip-bad-records"],
        ),
    ],
)
@pytest.mark.parametrize("where", ["cluster", "sequential"])
def test_a_mistake_in_a_function(call, running, monkeypatch, where, function, job, phrases):
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)
    write({"job.py": f"def pairs(x): yield x, 1\ndef {function}\njob = mr.Job({job})", "in.txt": "a\nb\n"})
    flags = ["--master", running.url] if where == "cluster" else ["--sequential"]
    check(call(*ARGUMENTS, *flags), 1, *phrases)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_table_read_as_lines(call, here, kind):
    write({"job.py": "job = mr.Job(map=lambda row: [row['a']])"})
    (here / f"in.{kind}").write_bytes(b"PAR1\xff" if kind == "parquet" else b"a\n")
    check(call("run", "job.py", f"in.{kind}", "-o", "out", "--sequential"), 1, f"read=mr.{kind}()")


def test_a_driver_that_forgets_its_output_is_not_credited_with_an_earlier_one(call):
    driver = "async def main(cluster, inputs, output): await cluster.run(mr.Job(), inputs)"
    write({"job.py": driver, "good.py": JOB, "in.txt": "a\n"})
    check(call(*ARGUMENTS, "--sequential"), 0, "wrote nothing to out", "1 record (", "1 map task,")
    assert "wrote nothing" not in call("run", "good.py", "in.txt", "-o", "out", "--sequential")[1]
    said = call(*ARGUMENTS, "--sequential", "--overwrite")[1]
    assert "wrote nothing to out" in said and "1 file" not in said


def test_an_empty_folder_and_a_file_that_leaves_slots_idle_are_pointed_out(here, caplog):
    (here / "empty").mkdir()
    (here / "in.gz").write_bytes(gzip.compress(b"a" * 2**21, compresslevel=0))
    mr.run(mr.Job(map=lambda line: None), ["empty", "in.gz"], "out", sequential=True, slots=2)
    assert "'empty' holds no files" in caplog.text and "gzip file cannot be split" in caplog.text


def test_a_mistake_in_main(call):
    driver = "async def main(cluster, inputs, output):\n await cluster.run(mr.Job(), inputs)\n {}['absent']"
    write({"job.py": driver, "in.txt": "a\n"})
    check(call(*ARGUMENTS), 1, "job.py failed", "line 4", "KeyError")


def test_a_drivers_output_may_not_overlap_its_input(call):
    driver = """
        async def main(cluster, inputs, output):
            await cluster.run(mr.Job(), await cluster.run(mr.Job(), inputs), output)"""
    write({"job.py": driver, "in.txt": "a\n"})
    check(call("run", "job.py", ".", "-o", "out"), 2, "overlaps the input")


def test_a_failed_step_ends_the_steps_beside_it_and_is_told_once(call):
    driver = """
        import asyncio, time
        async def main(cluster, inputs, output):
            stuck = cluster.run(mr.Job(map=lambda line: time.sleep(600)), inputs, output)
            await asyncio.gather(stuck, cluster.run(mr.Job(map=lambda line: 1 / 0), inputs))"""
    write({"job.py": driver, "in.txt": "a\n"})
    outcome = call(*ARGUMENTS, "--slots", 2, "--no-backups")
    check(outcome, 1, "failed 4 times")
    assert outcome[1].count("ZeroDivisionError") == 1


def test_an_unreachable_master(call, monkeypatch):
    write({"job.py": JOB, "in.txt": "a\n"})
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)
    monkeypatch.setattr("asyncmr.client.remote._FIRST_CONTACT_SECONDS", 0.1)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        check(call(*ARGUMENTS, "--master", url), 2, url, "python -m asyncmr.master")


@pytest.mark.parametrize("token", ["", "not-the-token-of-this-master"])
def test_a_wrong_or_missing_token(call, running, monkeypatch, token):
    write({"job.py": JOB, "in.txt": "a\n"})
    monkeypatch.setenv("ASYNCMR_TOKEN", token)
    check(call(*ARGUMENTS, "--master", running.url), 2, "ASYNCMR_TOKEN")


def test_an_existing_output_is_kept_until_a_job_that_may_replace_it_succeeds(call):
    write({"job.py": JOB, "bad.py": "job = mr.Job(map=lambda line: 1 / 0)", "in.txt": "a\n"})
    assert call(*ARGUMENTS, "--sequential")[0] == 0
    write({"in.txt": "b\n"})
    status, said = call(*ARGUMENTS)
    assert (status, "exists" in said, "--overwrite" in said) == (2, True, True)
    assert call("run", "bad.py", "in.txt", "-o", "out", "--overwrite", "--sequential")[0] == 1
    assert output_lines("out") == ["a\t1"]
    assert call(*ARGUMENTS, "--overwrite", "--sequential")[0] == 0
    assert output_lines("out") == ["b\t1"]
