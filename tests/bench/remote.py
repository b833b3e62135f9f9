"""What encryption and `--serve-files` each add to `corpus`, on a master and two workers on loopback."""

import resource
import shutil
import sys
import time
from dataclasses import dataclass
from functools import partial
from statistics import median

import psutil

from asyncmr.output.receipt import read_receipt
from tests.bench import inputs
from tests.bench.inputs import MB
from tests.bench.timing import CORES, Runs, against, prepare
from tests.fleet import WORKLOADS, Fleet, command

# No flag turns encryption off, so for the baseline each process is told that the cluster is embedded.
_WITHOUT_TLS = """\
import functools, runpy, sys
from asyncmr.wire.http.access import Access
Access.__init__ = functools.partialmethod(Access.__init__, in_process=True)
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float


class _PlainFleet(Fleet):
    def spawn(self, name, arguments, env=None, **options):
        assert arguments[1] == "-m"
        return super().spawn(name, [sys.executable, "-c", _WITHOUT_TLS, *arguments[2:]], env, **options)


def run(work, size_bytes=64 * MB):
    source, folder = inputs.documents(work, size_bytes), work / "remote"
    shutil.rmtree(folder, ignore_errors=True)
    with _PlainFleet(folder / "plain") as plain, Fleet(folder / "encrypted") as encrypted:
        contenders = [
            partial(_time, plain.start(workers=CORES), source, folder / "out-plain"),
            partial(_time, encrypted.start(workers=CORES), source, folder / "out-encrypted"),
            partial(_time, encrypted, source, folder / "out-served", "--serve-files"),
        ]
        rounds = [[contender() for contender in contenders] for _ in range(Runs.count)]
    assert len({read_receipt(str(out / "kept")).files for out in folder.glob("out-*")}) == 1
    bare, with_tls, served = map(_medians, zip(*rounds, strict=True))
    times = f"{bare.seconds:.2f} s, {bare.processor_seconds:.2f} s of processor time"
    print(f"corpus, {size_bytes // MB} MB, not encrypted: {times}")
    for name, cost, base in (("encrypted", with_tls, bare), ("with --serve-files too", served, with_tls)):
        print(
            f"  {name}: {cost.seconds:.2f} s {against(cost.seconds / base.seconds, most=1.15)}; "
            f"processor time {against(cost.processor_seconds / base.processor_seconds, most=1.15)}"
        )
    shutil.rmtree(folder)


def _medians(costs):
    return Cost(median(each.seconds for each in costs), median(each.processor_seconds for each in costs))


def _time(fleet, source, output, *flags):
    prepare([source], output)
    arguments = command("run", WORKLOADS / "corpus.py", source, "-o", output, "--master", fleet.url, *flags)
    started, before = time.perf_counter(), _processor_seconds(fleet)
    client = fleet.spawn("client", arguments)
    assert client.process.wait() == 0, client.log
    return Cost(time.perf_counter() - started, _processor_seconds(fleet) - before)


def _processor_seconds(fleet):
    """Of the daemons with their slots, and of the clients that have ended with their file servers."""
    daemons = [fleet.master, *fleet.workers]
    living = [each for one in daemons for each in (psutil.Process(one.process.pid), *one.descendants())]
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime + sum(sum(each.cpu_times()[:4]) for each in living)
