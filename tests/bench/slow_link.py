"""What early fetching and compression gain when the workers' links are slow.

The master and two one-slot workers each get a network namespace, and `tc tbf` limits what a worker
sends. Neither feature has a flag, so the arms without them patch the daemons as they launch them.
Needs root and iproute2.
"""

import random
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.fleet import ROOT, Fleet, output_lines
from tests.net.hosts import HUB, Host, can_make_hosts, host, make_hub

MEGABITS = 50
_REDUCERS = 4

# Each line, keyed by its longest word: a map with some work to do, whose output is as large as its input.
_JOB = """\
import asyncmr as mr

def by_longest_word(line):
    yield max(line.split(), key=lambda word: (len(word), word)), line

job = mr.Job(map=by_longest_word, reduce=mr.values, write=mr.lines())
"""
_LAUNCH = "import runpy\n{patch}\nrunpy.run_module('asyncmr.{daemon}', run_name='__main__')"
_FETCH_LATE = """\
from asyncmr.master.scheduler import placement
assert placement._EARLY_REDUCERS_PER_SLOT
placement._EARLY_REDUCERS_PER_SLOT = 0"""
_SEND_RAW = """\
from msgspec.structs import replace
from asyncmr.worker import fetcher
make = fetcher.Fetch
fetcher.Fetch = lambda *fields, **named: replace(make(*fields, **named), compress=False)"""
_ARMS = {
    "neither": (_FETCH_LATE, _SEND_RAW),
    "early fetching": ("", _SEND_RAW),
    "compression": (_FETCH_LATE, ""),
    "both (the product)": ("", ""),
}


def run(work: Path, megabytes: int = 64, runs: int = 3) -> None:
    if not can_make_hosts():
        print("slow link: skipped, since network namespaces need root and iproute2")
        return
    inside = f"from tests.bench.slow_link import *; measure(Path({str(work)!r}), {megabytes}, {runs})"
    subprocess.run(["unshare", "--net", sys.executable, "-c", inside], cwd=ROOT, check=True)


def measure(work: Path, megabytes: int, runs: int) -> None:
    make_hub()
    work = work / "slow-link"
    work.mkdir(parents=True, exist_ok=True)
    (work / "job.py").write_text(_JOB)
    expected = sorted(_write_text(work / "in.txt", megabytes))
    print(f"slow link: {megabytes} MB of text, two workers at {MEGABITS} Mbit/s each, median of {runs}")
    print(f"{'':20}{'seconds':>9}{'MB sent':>9}{'gain':>7}   target: each gain above 1")
    baseline = 0.0
    with ExitStack() as cleanup:
        hosts = [cleanup.enter_context(host(number)) for number in (2, 3)]
        for each in hosts:
            each.run(f"tc qdisc add dev eth0 root tbf rate {MEGABITS}mbit burst 128kb latency 100ms")
        for arm, (master_patch, worker_patch) in _ARMS.items():
            with Fleet(Path(cleanup.enter_context(TemporaryDirectory(dir=work)), "fleet")) as fleet:
                _start(fleet, hosts, master_patch, worker_patch)
                sent_before = sum(each.sent_bytes() for each in hosts)
                seconds = statistics.median(_time_job(fleet, work, expected) for _ in range(runs))
                sent_bytes = (sum(each.sent_bytes() for each in hosts) - sent_before) / runs
            baseline = baseline or seconds
            print(f"{arm:20}{seconds:9.2f}{sent_bytes / 1e6:9.1f}{baseline / seconds:6.2f}x", flush=True)


def _write_text(path: Path, megabytes: int) -> list[str]:
    """Words with Zipf's frequencies, which compress about as well as prose."""
    chance = random.Random(8)
    words = ["".join(chance.choices("etaoinshrdlucmfwyp", k=chance.randint(2, 9))) for _ in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines, size = [], 0
    while size < megabytes * 10**6:
        lines.append(" ".join(chance.choices(words, cum_weights=weights, k=16)))
        size += len(lines[-1]) + 1
    path.write_text("\n".join(lines) + "\n")
    return lines


def _start(fleet: Fleet, hosts: list[Host], master_patch: str, worker_patch: str) -> None:
    def python(daemon: str, patch: str) -> list[str]:
        return [sys.executable, "-c", _LAUNCH.format(patch=patch, daemon=daemon)]

    flags = ["--host", HUB, "--port", 0, "--state-dir", fleet.folder / "state"]
    master = fleet.spawn("master", [*python("master", master_patch), *flags])
    fleet.url = master.wait_for_log(r"listening on (\S+)")[1]
    flags = ["--master", fleet.url, "--slots", 1, "--scratch-dir", fleet.folder / "scratch"]
    for each in hosts:
        fleet.spawn("worker", [*each.enter, *python("worker", worker_patch), *flags]).wait_for_log("joined")


def _time_job(fleet: Fleet, work: Path, expected: list[str]) -> float:
    flags = ["--maps", 24, "--reducers", _REDUCERS, "--overwrite"]
    started = time.perf_counter()
    done = fleet.cli("run", work / "job.py", work / "in.txt", "-o", work / "out", *flags)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stderr
    assert sorted(output_lines(work / "out")) == expected, "the output is wrong"
    return seconds
