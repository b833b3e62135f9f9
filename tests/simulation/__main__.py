"""`python -m tests.simulation --seeds N` runs many seeds; `--seed S` replays one, event by event."""

import argparse
import os
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.simulation.world import World

_BATCH = 250


def run_batch(seeds):
    fired, failures = Counter(), []
    for seed in seeds:
        try:
            fired += World(seed).run()
        except Exception as error:
            failures.append((seed, traceback.format_exception_only(error)[-1].strip()))
    return fired, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--seed", type=int, help="replay this seed, and print its events")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    if flags.seed is not None:
        World(flags.seed, trace=print).run()
        return 0
    seeds = range(flags.first, flags.first + flags.seeds)
    fired, failed = Counter(), 0
    # A process that is not forked could not import this module, which is `__main__`.
    with ProcessPoolExecutor(flags.processes, get_context("fork")) as pool:
        for more, failures in pool.map(
            run_batch, [seeds[at : at + _BATCH] for at in range(0, len(seeds), _BATCH)]
        ):
            fired, failed = fired + more, failed + len(failures)
            for seed, error in failures:
                print(f"python -m tests.simulation --seed {seed}  # {error:.200}", flush=True)
    for name, times in sorted(fired.items()):
        print(f"{times:>10,}  {name.replace('_', ' ')}")
    print(f"{len(seeds) - failed:,} of {len(seeds):,} seeds passed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
