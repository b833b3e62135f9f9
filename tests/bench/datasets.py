"""Datasets: a quick look at a large file, a long plan, and the pipelines of `workloads/` beside PySpark's."""

import ast
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial
from statistics import median

import duckdb

import asyncmr as mr
from tests.bench import inputs, outputs
from tests.bench.inputs import MB
from tests.bench.timing import CORES, JOBS, Timing, in_turns, ours, prepare
from tests.fleet import WORKLOADS
from tests.shared_data import downloaded_model

STAGES = 200
# For each workload, what has to be the same in the two outputs.
QUERIES = {
    "corpus": "SELECT id, lang, cluster FROM read_parquet('{}/kept/*/*.parquet', hive_partitioning=true)",
    "web_logs": "SELECT day, country, sessions, clients, requests, median_seconds "
    "FROM read_parquet('{}/daily/*/*.parquet', hive_partitioning=true)",
}


def run(work):
    with mr.Cluster.local(slots=CORES):
        _time_head(inputs.made(work, "records", 1000 * MB, 1))
        _time_long_plan()
    logs, clients = _access_logs(work, 500_000)
    _beside_pyspark(work, "corpus", inputs.documents(work, 64 * MB))
    _beside_pyspark(work, "web_logs", logs, clients=clients)
    _beside_pyspark(work, "pagerank", inputs.made(work, "edges", 32 * MB))
    _beside_pyspark(work, "embed", inputs.made(work, "text", 100_000, 2), model=downloaded_model())


def _time_head(folder):
    (path,), times = folder.iterdir(), []
    with open(path) as file:
        expected = [file.readline().rstrip("\n") for _ in range(5)]
    for _ in range(22):
        started = time.perf_counter()
        assert mr.read(path).head() == expected
        times.append(time.perf_counter() - started)
    print(f"head() of a 1 GB file, warm: {median(times[1:]) * 1e3:.0f} ms (under 200 ms)")


def _time_long_plan():
    pairs, started = mr.items((number, 1) for number in range(1000)), time.perf_counter()
    for _ in range(STAGES - 1):
        pairs = pairs.map(lambda pair: (pair[0] + 1, pair[1])).group_by(0).sum(1)
    assert sorted(pairs.collect()) == [(number + STAGES - 1, 1) for number in range(1000)]
    print(f"a plan of {STAGES} stages that shuffle 1,000 records: {time.perf_counter() - started:.2f} s")


def _access_logs(work, lines):
    """About twenty requests a client over a week, one line in a thousand cut short; and the clients."""
    chance, clients = random.Random(1), [f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(lines // 20)]

    def line():
        number = chance.randrange(len(clients))
        at = datetime.fromtimestamp(1_700_000_000 + number * 7919 % 600_000 + chance.randrange(20_000), UTC)
        text = f'{clients[number]} - - [{at:%d/%b/%Y:%H:%M:%S %z}] "GET /{chance.randrange(5000)} HTTP/1.1" '
        return text if chance.random() < 0.001 else f'{text}200 512 "-" "Mozilla/5.0 (X11; Linux x86_64)"'

    def fill(folder):
        for number in range(8):
            (folder / f"{number}.log").write_text("".join(f"{line()}\n" for _ in range(lines // 8)))

    table = work / "clients.csv"
    table.write_text("client,country\n" + "".join(f"{c},c{n % 40}\n" for n, c in enumerate(clients[::2])))
    return inputs.kept(work / "inputs" / f"access-logs-{lines}", fill), table


def _beside_pyspark(work, name, source, **parameters):
    mine, theirs = work / "out-asyncmr", work / "out-spark"
    flags = [word for flag, value in parameters.items() for word in (f"--{flag}", value)]

    def spark():
        prepare([source], theirs)
        command = [sys.executable, JOBS / "on_pyspark.py", name, source, theirs, *parameters.values()]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return Timing(float(done.stdout.splitlines()[-1]), 0, 0)

    timings = in_turns(partial(ours, WORKLOADS / f"{name}.py", [source], mine, *flags), spark)
    if name in QUERIES:
        found, expected = (
            sorted(duckdb.sql(QUERIES[name].format(each)).fetchall()) for each in (mine, theirs)
        )
        assert found == expected != []
    elif name == "embed":
        outputs.assert_same_lines(mine, theirs)
    else:
        outputs.assert_same_numbers(mine, theirs)
    lines = _lines(WORKLOADS / f"{name}.py", "pipeline"), _lines(JOBS / "on_pyspark.py", name)
    shown = [f"{timing.seconds:6.2f} s, {count} lines" for timing, count in zip(timings, lines, strict=True)]
    print(f"{name:9} asyncmr {shown[0]}   spark {shown[1]}   {timings[1].seconds / timings[0].seconds:.1f}x")


def _lines(path, function):
    """Those of the function's body, without its imports and blank lines."""
    text = path.read_text()
    (found,) = (node for node in ast.parse(text).body if getattr(node, "name", "") == function)
    body = [node for node in found.body if not isinstance(node, ast.ImportFrom)]
    return sum(bool(line.strip()) for line in text.splitlines()[body[0].lineno - 1 : found.end_lineno])
