"""A word count whose maps stop at a gate, so that a test can act in the middle of a job."""

import random
from collections import Counter

from tests.fleet import output_lines, wait_until

_JOB = """\
import os
import socket
import time

import asyncmr as mr


def words(lines):
    number = mr.current_task().number
    open(f"{folder}/started/{{number}}-{{socket.gethostname()}}-{{os.getpid()}}", "w").close()
    while number >= {ungated} and not os.path.exists("{folder}/gate"):
        time.sleep(0.02)
    for line in lines:
        for word in line.split():
            yield word, 1


job = mr.Job(map_split=words, reduce=mr.sum)
"""


class GatedJob:
    """It has `maps` map tasks, of which the first `ungated` run through."""

    def __init__(self, folder, maps=4, ungated=0):
        self.folder, self.maps = folder, maps
        self.file, self.input, self.output = folder / "gated_job.py", folder / "in", folder / "out"
        self.input.mkdir(parents=True)
        (folder / "started").mkdir()
        self.file.write_text(_JOB.format(folder=folder, ungated=ungated))
        chance, counts = random.Random(maps), Counter()
        for number in range(maps):
            lines = [[f"w{chance.randrange(500):03}" for _ in range(8)] for _ in range(200)]
            (self.input / f"{number:02}.txt").write_text("".join(" ".join(line) + "\n" for line in lines))
            counts.update(word for line in lines for word in line)
        self.expected = sorted(f"{word}\t{count}" for word, count in counts.items())

    @property
    def flags(self):
        return ["--maps", str(self.maps), "--reducers", "3", "--no-backups"]

    @property
    def arguments(self):
        return [self.file, self.input, "-o", self.output, *self.flags]

    def starts(self):
        """The task's number and the host of each map attempt so far."""
        names = [path.name.rpartition("-")[0].split("-", 1) for path in (self.folder / "started").iterdir()]
        return [(int(number), host) for number, host in names]

    def wait_for_starts(self, count):
        wait_until(lambda: len(self.starts()) >= count, what=f"the start of {count} maps")

    def open_gate(self):
        (self.folder / "gate").touch()

    def check_output(self):
        assert (self.output / "_SUCCESS").exists()
        assert sorted(output_lines(self.output)) == self.expected
