"""The classic workloads against PySpark and DuckDB: embedded, on separate workers, and at their floor."""

import shutil
from functools import partial

from tests.bench import inputs, outputs
from tests.bench.inputs import MB
from tests.bench.timing import CORES, JOBS, against, in_turns, ours, peer
from tests.fleet import Fleet, asyncmr

TEXT, RECORDS = ("text", 256 * MB), ("records", 1000 * MB, 16)
# A workload's input, its peer, and how many times as fast asyncmr should be.
ROWS = {
    "wordcount": (TEXT, "spark", 3),
    "index": (TEXT, "spark", 3),
    "grep": (RECORDS, "spark", 5),
    "pagerank": (("edges", 32 * MB), "spark", 5),
    "visits": (("events", 256 * MB), "spark", 8),
    "sort": (RECORDS, "spark", 8),
    "batch-sort": (RECORDS, "duckdb", 1.5),
    "batch-wordcount": (TEXT, "duckdb", 0.5),
}


def side_by_side(work, workload, sources, rival, least, fleet=None):
    """Print one workload's figures, having checked that all its outputs agree."""
    run_ours = partial(ours, JOBS / "on_asyncmr.py", sources)
    folders = [work / name for name in ("out-peer", "out-embedded", "out-cluster")]
    contenders = [partial(peer, rival, workload, sources, folders[0])]
    contenders.append(partial(run_ours, folders[1], "--workload", workload))
    if fleet:
        contenders.append(
            partial(run_ours, folders[2], "--workload", workload, "--master", fleet.url, env=fleet.env)
        )
    theirs, embedded, *remote = in_turns(*contenders)
    for folder in folders[1 : len(contenders)]:
        if workload == "pagerank":
            outputs.assert_same_numbers(folder, folders[0])
        else:
            is_sort = workload in ("sort", "batch-sort", "sorted-input")
            outputs.assert_same_lines(folder, folders[0], sorted_by=10 * is_sort)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    print(
        f"{workload:17} asyncmr {embedded.seconds:6.2f} s {embedded.peak_mb:4.0f} MB   "
        f"{rival} {theirs.seconds:6.2f} s {theirs.peak_mb:4.0f} MB   "
        f"{against(theirs.seconds / embedded.seconds, least)}"
    )
    for timing in remote:
        print(
            f"{'':17} two workers {timing.seconds:5.2f} s "
            f"{against(timing.seconds / embedded.seconds, most=1.2)}"
        )
    return embedded


def run(work, only=ROWS):
    shutil.rmtree(work / "fleet", ignore_errors=True)
    with Fleet(work / "fleet") as fleet:
        fleet.start(workers=CORES)
        for workload in only:
            kind, rival, least = ROWS[workload]
            source, per_record = inputs.made(work, *kind), rival == "spark"
            embedded = side_by_side(work, workload, [source], rival, least, fleet if per_record else None)
            if per_record:
                done = asyncmr(
                    "run", JOBS / "floor.py", source, "-o", work / "none", "--workload", workload, check=True
                )
                floor = float(done.stdout) / CORES
                print(f"{'':17} floor {floor:11.2f} s, {floor / embedded.seconds:.0%} of asyncmr's time")
