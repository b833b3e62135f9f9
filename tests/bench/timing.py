"""Times one run of asyncmr or of a peer, each from the same state of the machine."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from asyncmr.storage.local import advise
from tests.fleet import ROOT

CORES = 2
JOBS = Path(__file__).parent / "jobs"
# A child's peak memory starts at its parent's, so a small process has to stand in between.
_STOPWATCH = """\
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Runs:
    count = 3


@dataclass(frozen=True)
class Timing:
    """`peak_mb` is that of the largest process; `total_seconds` includes a peer's start."""

    seconds: float
    peak_mb: float
    total_seconds: float


def prepare(sources, output, cached=True):
    """No earlier output, nothing waiting to be written, and the input all in the page cache or all out."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    paths = [
        path for source in sources if isinstance(source, Path) for path in source.rglob("*") if path.is_file()
    ]
    for path in paths:
        with open(path, "rb", 0) as file:
            if not cached:
                advise(file, 0, 0, "DONTNEED")
            while cached and file.read(2**20):
                pass


def ours(job_file, sources, output, *flags, env=None, cached=True):
    """The whole `asyncmr run` process."""
    prepare(sources, output, cached)
    arguments = [Path(sys.executable).with_name("asyncmr"), "run", job_file, *sources, "-o", output, *flags]
    command = [sys.executable, "-c", _STOPWATCH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    seconds, peak_kb = map(float, done.stdout.splitlines()[-1].split())
    return Timing(seconds, peak_kb / 1024, seconds)


def peer(name, workload, sources, output, cached=True):
    """The job alone, on an engine that has started and run a job before."""
    prepare(sources, output, cached)
    arguments = [sys.executable, "-m", "tests.bench.peers", name, workload, output, *sources]
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr[-4000:]
    return Timing(**json.loads(done.stdout.splitlines()[-1]))


def in_turns(*contenders):
    """Each contender's median timing, from runs that take turns."""
    rounds = [[contender() for contender in contenders] for _ in range(Runs.count)]
    return [
        Timing(*(median(getattr(each, name) for each in timings) for name in Timing.__annotations__))
        for timings in zip(*rounds, strict=True)
    ]


def against(ratio, least=None, most=None):
    """A ratio beside its target."""
    met = ratio >= least if most is None else ratio <= most
    target = f"at least {least:g}x" if most is None else f"at most {most:g}x"
    return f"{ratio:5.2f}x ({target}{'' if met else ', MISSED'})"
