"""The paper's section 5: a sort with a slow worker, with and without backups, and with a killed one.

Tasks are paced by sleeping, so that two cores can stand for nine machines.
"""

import os
import shutil
import time
from random import Random
from statistics import median

import asyncmr as mr
from tests.fleet import Fleet, output_lines

WORKERS, MAPS, REDUCERS, RECORDS = 9, 300, 60, 60_000
MAP_SECONDS, REDUCE_SECONDS, SLOWNESS = 0.3, 0.6, 30
RUNS = 2


def sort_job():
    def pace(seconds):
        time.sleep(seconds * float(os.environ.get("SLOWNESS", 1)))

    def keyed(lines):
        for number, line in enumerate(lines, 1):
            if number % (RECORDS // MAPS // 10) == 0:
                pace(MAP_SECONDS / 10)
            yield line[:10], line

    def emit(key, lines):
        if int(key, 16) % 50 == 0:
            pace(REDUCE_SECONDS * REDUCERS / RECORDS * 50)
        return lines

    # Keys are uniform, so ranges are known without sampling, as in the paper's sort.
    return mr.Job(map_split=keyed, reduce=emit, partition=lambda key, count: int(key, 16) * count // 16**10)


def run(work):
    folder = work / "failures"
    shutil.rmtree(folder, ignore_errors=True)
    random = Random(0)
    lines = [f"{random.getrandbits(40):010x} {number:088}" for number in range(RECORDS)]
    expected = sorted(lines)

    def timed(meanwhile=lambda: None, **options):
        started = time.monotonic()
        options |= {"maps": MAPS, "reducers": REDUCERS, "overwrite": True}
        sorting = fleet.submit(sort_job(), folder / "in", folder / "out", **options)
        meanwhile()
        sorting.result()
        seconds = time.monotonic() - started
        assert output_lines(folder / "out") == expected
        return seconds

    def kill_and_restart():
        time.sleep(normal / 3)
        losses = fleet.master.log.count("is lost")
        fleet.worker("w0").kill()
        fleet.start_worker(name="w0")
        assert fleet.master.log.count("is lost") == losses + 1

    with Fleet(folder / "fleet") as fleet:
        (folder / "in").write_text("".join(f"{line}\n" for line in lines))
        fleet.start(workers=WORKERS)
        normal = median(timed() for _ in range(RUNS))
        killed = median(timed(kill_and_restart) for _ in range(RUNS))
        fleet.worker("w0").kill()
        fleet.start_worker(name="w0", env={"SLOWNESS": str(SLOWNESS)})
        with_backups, without = timed(), timed(no_backups=True)
    shutil.rmtree(folder)
    print(f"a paced sort on {WORKERS} workers, M = {MAPS}, R = {REDUCERS}: {normal:.1f} s")
    print(
        f"one worker killed a third of the way in, and restarted: {killed:.1f} s, "
        f"{killed / normal - 1:.0%} longer (target: at most 15%; the paper: 5%)"
    )
    print(
        f"one worker {SLOWNESS} times slower: {with_backups:.1f} s with backups, {without:.1f} s without, "
        f"{without / with_backups - 1:.0%} longer (the paper: 44%)"
    )
