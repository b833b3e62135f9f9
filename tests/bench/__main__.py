"""`python -m tests.bench [SECTION | WORKLOAD ...]`: asyncmr and its peers, side by side."""

import argparse
import compileall
import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from tests.bench import breadth, headline, tables, timing
from tests.fleet import ROOT

SECTIONS = (
    *(
        "headline",
        "tables",
        "datasets",
        "caching",
        "latency",
        "breadth",
        "memory",
        "growth",
        "readers",
        "filters",
        "storage",
    ),
    *("streaming", "failures", "dashboard", "scale", "slow_link", "launching", "remote"),
)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    names = [*SECTIONS, *headline.ROWS, *tables.ROWS, *breadth.SHAPES]
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"any of: {', '.join(names)}")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="needs 45 GB; inputs are kept")
    flags = parser.parse_args()
    for name in set(flags.only) - set(names):
        parser.error(f"there is no benchmark {name!r}")
    timing.Runs.count, work = flags.runs, flags.work.absolute()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: timing.CORES])
    compileall.compile_dir(ROOT / "asyncmr", quiet=1)  # As pip does, unless the install is editable.
    sys.stdout.reconfigure(line_buffering=True)
    packages = ", ".join(f"{name} {version(name)}" for name in ("pyspark", "dask", "duckdb", "pyarrow"))
    print(f"{timing.CORES} cores, Python {platform.python_version()}, {packages}; medians of {flags.runs}")
    for section in SECTIONS:
        rows = {"headline": headline.ROWS, "tables": tables.ROWS, "breadth": breadth.SHAPES}.get(section, ())
        chosen = [name for name in flags.only if name in rows]
        if chosen or section in flags.only or not flags.only:
            print(f"\n== {section}")
            work.mkdir(parents=True, exist_ok=True)
            import_module(f"tests.bench.{section}").run(work, *[chosen] * bool(chosen))


main()
