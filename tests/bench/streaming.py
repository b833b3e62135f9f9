"""`asyncmr stream` against the same commands piped through GNU sort: `python -m tests.bench.streaming [MB]`.

Both sides are timed as whole commands in the C locale, the best of two runs.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.fleet import command

TARGET = 1.5
_RUNS = 2
_ENVIRONMENT = os.environ | {"LC_ALL": "C"}

_ONES = r"""awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"""
_SUM = r"""awk -F'\t' '$1 != k {if (NR > 1) print k "\t" n; k = $1; n = 0} {n += $2} END {print k "\t" n}'"""
_FIRST = r"""awk -F'\t' '$1 != k { k = $1; print $1 "\t" $2 }'"""
_LATEST_FIRST = ["--key-fields", "2", "--partition-key", "1,1", "--sort-key", "1,1", "--sort-key", "2,2nr"]

# name, input, mapper, reducer, flags for asyncmr, flags for sort
_CASES = [
    ("word count", "text", _ONES, _SUM, [], ""),
    ("word count, combiner", "text", _ONES, _SUM, ["--combiner", _SUM], ""),
    ("cat and cat", "events", "cat", "cat", [], ""),
    ("secondary sort", "events", "cat", _FIRST, _LATEST_FIRST, "-t$'\\t' -k1,1 -k2,2nr"),
]


def run(work: Path, megabytes: int = 128) -> None:
    _write(work / "text", megabytes // 2, _text)
    _write(work / "events", 2 * megabytes, _events)
    print(f"{'':22}{'MB':>5}{'stream':>9}{'GNU sort':>10}{'ratio':>7}  target")
    for name, source, mapper, reducer, flags, sort_flags in _CASES:
        ours = command("stream", source, "-o", "out", "--overwrite", "--mapper", mapper, "--reducer", reducer)
        pipeline = f"set -o pipefail; <{source} {mapper} | sort -T . {sort_flags} | {reducer} >piped"
        seconds, sort_seconds = _best([*ours, *flags], work), _best(["bash", "-c", pipeline], work)
        _run(["bash", "-c", "cmp <(sort -T . out/part-*) <(sort -T . piped)"], work)
        size = (work / source).stat().st_size / 2**20
        ratio = seconds / sort_seconds
        print(f"{name:22}{size:5.0f}{seconds:7.2f} s{sort_seconds:8.2f} s{ratio:7.2f}  <= {TARGET}")


def _best(arguments: list[str], work: Path) -> float:
    return min(_run(arguments, work) for _ in range(_RUNS))


def _run(arguments: list[str], work: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run(arguments, cwd=work, env=_ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - started


def _write(path: Path, megabytes: int, lines: Callable[[np.random.Generator], list[str]]) -> None:
    rng = np.random.default_rng(1)
    with path.open("w") as file:
        while file.tell() < megabytes * 2**20:
            file.writelines(lines(rng))


def _text(rng: np.random.Generator) -> list[str]:
    """Words from a vocabulary of a million, by Zipf's law."""
    ranks = (10 ** (6 * rng.random((10_000, 12)))).astype(int)
    return [("w%04x " * 11 + "w%04x\n") % tuple(row) for row in ranks.tolist()]


def _events(rng: np.random.Generator) -> list[str]:
    rows = rng.integers(0, [500_000, 10**9, 10**6], (10_000, 3)).tolist()
    return [f"user{user}\t{moment}\thttps://example.org/articles/{page}\n" for user, moment, page in rows]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), *map(int, sys.argv[1:]))
