"""Ten times the data, once each: time, memory, and GNU sort with as much memory in all."""

import json
import shutil

from tests.bench import inputs, outputs
from tests.bench.inputs import MB
from tests.bench.timing import CORES, JOBS, against, ours, peer


def run(work):
    output, timings = work / "out-growth", []
    for size_bytes in (1000 * MB, 10_000 * MB):
        source = inputs.made(work, "records", size_bytes, 16)
        timings.append(
            ours(JOBS / "on_asyncmr.py", [source], output, "--workload", "batch-sort", "--memory", "256MB")
        )
        assert outputs.fingerprint(output, sorted_by=99) == outputs.fingerprint(source)
        sizes = [file["bytes"] for file in json.loads((output / "_SUCCESS").read_text())["files"]]
        print(
            f"sort of {size_bytes // MB:,} MB: {timings[-1].seconds:.1f} s, {timings[-1].peak_mb:.0f} MB; "
            f"largest of {len(sizes)} parts over the mean "
            f"{against(max(sizes) * len(sizes) / sum(sizes), most=1.3)}"
        )
    small, large = timings
    gnu = peer("gnu", f"{256 * CORES}M", [source], output)
    shutil.rmtree(output)
    print(f"ten times the data takes {against(large.seconds / small.seconds, most=12)}")
    print(
        f"GNU sort: {gnu.seconds:.1f} s, {gnu.peak_mb:.0f} MB; asyncmr is "
        f"{against(gnu.seconds / large.seconds, 2)}"
    )
