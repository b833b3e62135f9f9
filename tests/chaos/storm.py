"""Runs many jobs while the monkey strikes, then looks for anything left behind."""

import asyncio
import signal
import time
from collections import Counter
from random import Random

from tests.chaos.cancels import run_and_check
from tests.chaos.monkey import Monkey
from tests.chaos.pipelines import Pipeline
from tests.fleet import Fleet, is_alive, wait_until

_JOBS_AT_ONCE = 3
_PIPELINE_EVERY = 3
_JOB_SECONDS = 180


def storm(folder, jobs, seed, say=lambda line: None):
    """Returns how often each fault fired; raises if a job is wrong or something is left."""
    numbers, random, cancels = iter(range(jobs)), Random(seed), Counter()
    pipelines = {number: Pipeline.drawn(f"{seed} {number}") for number in range(1, jobs, _PIPELINE_EVERY)}

    async def one_after_another(cluster):
        for number in numbers:
            try:
                async with asyncio.timeout(_JOB_SECONDS):
                    own_folder, own_seed = folder / f"job-{number}", f"{seed} {number}"
                    if number in pipelines:
                        await pipelines[number].run_and_check(cluster, own_folder, Random(own_seed))
                    else:
                        await run_and_check(cluster, own_folder, own_seed, cancels)
            except Exception as error:
                error.add_note(f"in job {number} of seed {seed}")
                raise
            if number % 20 == 19:
                say(f"job {number + 1} of {jobs} is right")

    with Fleet(folder / "fleet") as fleet:
        monkey = Monkey(fleet, random)
        clients = [fleet.drive(one_after_another) for _ in range(_JOBS_AT_ONCE)]
        wait_until(lambda: fleet.scratch_files() or any(client.done() for client in clients))
        try:
            while not any(client.done() for client in clients):
                monkey.strike()
                time.sleep(random.random() * 0.8)
                monkey.look_around()
        finally:
            monkey.look_around(calm=True)
        for client in sorted(clients, key=lambda client: not client.done()):
            client.result()
        _check_nothing_is_left(fleet, monkey)
    return monkey.fired + cancels


def _check_nothing_is_left(fleet, monkey):
    for worker in monkey.living_workers():
        worker.wait_for_log("joined")
    wait_until(lambda: not fleet.scratch_files(), what="empty scratch folders")
    wait_until(lambda: not list(fleet.folder.glob("temp/*")), what="the end of temporary results")
    for daemon in [*monkey.living_workers(), fleet.master]:
        daemon.signal(signal.SIGTERM)
        assert daemon.process.wait(60) == 0, daemon.log[-3000:]
    wait_until(lambda: not any(map(is_alive, monkey.family)), what="the end of every slot")
    assert not list(fleet.folder.glob("scratch-*/*"))
    for log in fleet.folder.glob("master-*.log"):
        assert "Traceback" not in log.read_text(), log
