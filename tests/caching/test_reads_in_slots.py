"""Reads that only real slots, shipped files and subprocesses bring about."""

import os
from pathlib import Path

import pytest

from tests.user import write

pytestmark = pytest.mark.long

NOTE = """
import asyncmr as mr
def note():
    with open({log!r}, "a") as log:
        log.write(".")
"""
# Each job reads a number from the file, in its own way. The flags follow.
JOBS = {
    "as a module is imported": (
        "import table\njob = mr.Job(map=lambda line: [note() or table.NUMBER])",
        "number.txt",
        [],
    ),
    "as the job is unpickled": (
        "import pathlib\nclass Loaded:\n    def __reduce__(self):\n"
        "        return pathlib.Path.read_text, (pathlib.Path('number.txt'),)\n"
        "NUMBER = Loaded()\njob = mr.Job(map=lambda line: [note() or NUMBER])",
        "number.txt",
        [],
    ),
    "in a custom reader": (
        "class Reader(mr.Reader):\n    def read(self, split):\n        open(split.path).close()\n"
        "        yield note() or open('number.txt').read()\njob = mr.Job(read=Reader())",
        "number.txt",
        [],
    ),
    "from a shipped folder": (
        "job = mr.Job(map=lambda line: [note() or open('data/' + line + '.txt').read()])",
        "data/a.txt",
        ["--include", "data"],
    ),
    "in a class that lasts from step to step": (
        "class Model:\n    def __init__(self): self.number = open('number.txt').read()\n"
        "    def __call__(self, lines): return [note() or self.number for _ in lines]\n"
        "async def main(cluster, inputs, output):\n"
        "    await cluster.compute(mr.items([1]).map_batches(Model, format='list'))\n"
        "    await cluster.compute(mr.read(inputs).map_batches(Model, format='list').to(mr.lines()), output)",
        "number.txt",
        [],
    ),
}


def answer():
    return "".join(path.read_text() for path in sorted(Path("out").glob("part*"))).split()


def check_follows(file, run):
    for number, has_to_run in (("1", True), ("1", False), ("2", True)):
        if has_to_run:
            write({file: number})
        write({"calls": ""})
        code, said = run()
        assert code == 0, said
        assert answer() == [number] * 2 and bool(os.path.getsize("calls")) == has_to_run, said


@pytest.mark.parametrize("how", JOBS)
def test_each_task_of_a_slot_depends_on_a_file_that_is_read(call, how):
    job, file, flags = JOBS[how]
    write({"in/a": "a\n", "in/b": "a\n", "table.py": "NUMBER = open('number.txt').read()"})
    write({"job.py": NOTE.format(log=os.path.abspath("calls")) + job})
    flags = ["-o", "out", "--overwrite", "--cache", "cache", "--slots", 1, *flags]
    check_follows(file, lambda: call("run", "job.py", "in", *flags))


def test_a_streaming_command_depends_on_the_files_that_it_names(call):
    write({"in/a": "a\n", "in/b": "a\n", "map.sh": f"echo . >> {os.path.abspath('calls')}; cat $1; echo"})
    flags = ["--mapper", "sh map.sh number.txt", "-o", "out", "--overwrite", "--cache", "cache", "--slots", 1]
    check_follows("number.txt", lambda: call("stream", "in", *flags))
