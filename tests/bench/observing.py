"""What observing a task's reads costs: `python -m tests.bench.observing`."""

import copy
import os
import pickle
import tempfile
import time
from collections import Counter
from pathlib import Path

from asyncmr.task.observing import observing, watching
from asyncmr.wire.attempts import Assignment
from asyncmr.wire.execution import RunAttempt
from asyncmr.wire.jobs import Settings
from asyncmr.wire.stages import StageSpec

RUN = RunAttempt(Assignment(1, "job", 0, StageSpec("map", 1), 0, 1), Settings(), "/out", "/scratch", "")
ROW = {"name": "a", "tags": ["b", "c"], "place": Path("d")}


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def observed(work):
    with observing(RUN):
        work()


def main():
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(1000)]
        for file in files:
            file.write_bytes(bytes(100_000))
        time.sleep(2)  # Or they count as still changing, and are read once more.
        works = {
            "nothing": lambda: None,
            "word count": lambda: Counter(word for _ in range(50_000) for word in "a b c d e f".split()),  # noqa: SIM905
            "pickled values": lambda: [pickle.loads(pickle.dumps(ROW)) for _ in range(8000)],
            "deepcopy": lambda: [copy.deepcopy(ROW) for _ in range(5000)],
            "10,000 reads of a variable": lambda: [os.environ.get("HOME") for _ in range(10_000)],
            "1,000 files of 100 kB": lambda: sum(len(file.read_bytes()) for file in files),
        }
        plain = {name: min(seconds(work) for _ in range(15)) for name, work in works.items()}
        watching.watch()
        for name, work in works.items():
            with_it = min(seconds(lambda work=work: observed(work)) for _ in range(15))
            print(f"{name:28}{plain[name] * 1000:8.2f} ms, observed {with_it * 1000:8.2f} ms")


if __name__ == "__main__":
    main()
