"""Kills and pauses a fleet's slots, workers and master at random."""

import re
import time
from collections import Counter
from contextlib import suppress

import psutil

from tests.fleet import is_alive

TIMEOUT_SECONDS = 3
_WORKERS = ("w0", "w1", "w2")


class Monkey:
    """`family` has every process that a worker was seen to start."""

    def __init__(self, fleet, random):
        self._fleet, self._random = fleet, random
        self.fired, self.family = Counter(), set()
        self._paused, self._killed = {}, set()
        fleet.start(workers=len(_WORKERS), slots=2, worker_timeout=TIMEOUT_SECONDS)

    def strike(self):
        faults = [self.kill_slot, self.pause_slot, self.kill_worker, self.pause_worker]
        (fault,) = self._random.choices([*faults, self.kill_master, self.pause_master], [6, 3, 2, 2, 1, 1])
        with suppress(psutil.NoSuchProcess):
            if fault(self._fleet.worker(self._random.choice(_WORKERS))):
                self.fired[fault.__name__.replace("_", " ")] += 1

    def look_around(self, calm=False):
        """Resume whoever has been paused long enough. No daemon may have ended by itself."""
        for process, until in list(self._paused.items()):
            if calm or until < time.monotonic():
                del self._paused[process]
                with suppress(psutil.NoSuchProcess):
                    process.resume()
        for daemon in {*self._fleet.workers, self._fleet.master} - self._killed:
            assert daemon.process.poll() is None, f"{daemon.log_path} ended with {daemon.process.poll()}"

    def living_workers(self):
        workers = [self._fleet.worker(name) for name in _WORKERS]
        self.family.update(process for worker in workers for process in worker.descendants())
        return workers

    def kill_slot(self, worker):
        if slot := self._slot_of(worker):
            slot.kill()
        return slot

    def pause_slot(self, worker):
        return (slot := self._slot_of(worker)) and self._pause(slot)

    def kill_worker(self, worker):
        if not (serving := re.search(r"serving on \S+:(\d+)", worker.log)):
            return False
        self.family.update(worker.descendants())
        self._killed.add(worker)
        worker.kill()
        # A port that was just given up may go to anybody, so only an address of its own keeps it.
        address = ["--host", f"127.0.1.{1 + _WORKERS.index(worker.name)}"]
        port = serving[1] if "127.0.1." in serving[0] and self._random.random() < 0.5 else 0
        return self._fleet.start_worker(*address, "--port", port, slots=2, name=worker.name, wait=False)

    def pause_worker(self, worker):
        return self._pause(psutil.Process(worker.process.pid))

    def kill_master(self, _):
        self._fleet.master.kill()
        return self._fleet.start_master(worker_timeout=TIMEOUT_SECONDS)

    def pause_master(self, _):
        return self._pause(psutil.Process(self._fleet.master.process.pid))

    def _slot_of(self, worker):
        templates = psutil.Process(worker.process.pid).children()
        slots = [slot for template in templates for slot in template.children() if is_alive(slot)]
        self.family.update(templates + slots)
        newest = sorted(slots, key=lambda slot: slot.pid)[-2:]  # Older ones are mostly idle.
        return self._random.choice(newest) if newest else None

    def _pause(self, process):
        process.suspend()
        self._paused[process] = time.monotonic() + self._random.choice([0.2, 0.5, 1, 1.5 * TIMEOUT_SECONDS])
        return True
