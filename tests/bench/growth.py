"""Ten times the data: time, memory, and one run of GNU sort with as much memory in all."""

import json
import shutil
from functools import partial

from tests.bench import inputs, outputs
from tests.bench.inputs import MB
from tests.bench.timing import CORES, JOBS, against, in_turns, ours, peer

_FLAGS = ("--workload", "batch-sort", "--memory", "256MB")


def run(work):
    output, timings = work / "out-growth", []
    for size_bytes, cached in ((1000 * MB, True), (1000 * MB, False), (10_000 * MB, False)):
        source = inputs.made(work, "records", size_bytes, 16)
        timings += in_turns(partial(ours, JOBS / "on_asyncmr.py", [source], output, *_FLAGS, cached=cached))
        assert outputs.fingerprint(output, sorted_by=99) == outputs.fingerprint(source)
        sizes = [file["bytes"] for file in json.loads((output / "_SUCCESS").read_text())["files"]]
        print(
            f"sort of {size_bytes // MB:,} MB from {'the page cache' if cached else 'disk'}: "
            f"{timings[-1].seconds:.1f} s, {timings[-1].peak_mb:.0f} MB; "
            f"largest of {len(sizes)} parts over the mean "
            f"{against(max(sizes) * len(sizes) / sum(sizes), most=1.3)}"
        )
    warm, cold, large = timings
    gnu = peer("gnu", f"{256 * CORES}M", [source], output, cached=False)
    shutil.rmtree(output)
    print(f"ten times the data, both from disk, takes {against(large.seconds / cold.seconds, most=12)}")
    print(f"against 1 GB from the page cache, it takes {against(large.seconds / warm.seconds, most=12)}")
    print(
        f"GNU sort: {gnu.seconds:.1f} s, {gnu.peak_mb:.0f} MB; asyncmr is "
        f"{against(gnu.seconds / large.seconds, 2)}"
    )
