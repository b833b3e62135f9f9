"""The largest process under a small budget: one huge partition, and one huge key."""

import shutil

from tests.bench import inputs, outputs
from tests.bench.inputs import MB
from tests.bench.timing import JOBS, ours
from tests.fleet import output_lines

BUDGET_MB, BASE_MB = 32, 128


def run(work):
    output = work / "out-memory"
    for workload, size_bytes in (("sort", 1000 * MB), ("batch-sort", 1000 * MB), ("one-key", 800 * MB)):
        source = inputs.made(work, "records", size_bytes, 16)
        flags = ["--workload", workload, "--memory", f"{BUDGET_MB}MB", "--reducers", 1]
        timing, expected = ours(JOBS / "on_asyncmr.py", [source], output, *flags), outputs.fingerprint(source)
        if workload == "one-key":
            assert output_lines(output) == [f"key\t{99 * expected[0]}"]
        else:
            assert outputs.fingerprint(output, sorted_by=10) == expected
        verdict = f"at most {BUDGET_MB + BASE_MB} MB" + ", MISSED" * (timing.peak_mb > BUDGET_MB + BASE_MB)
        print(
            f"{workload:11} {size_bytes // MB} MB, R = 1: {timing.seconds:5.1f} s, "
            f"{timing.peak_mb:.0f} MB ({verdict})"
        )
    shutil.rmtree(output)
