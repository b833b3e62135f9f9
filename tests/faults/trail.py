"""Files through which a test sees its tasks start, and holds them where it wants them.

This module runs in slots too, so it imports nothing of the tests'.
"""

import json
import os
import random
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import asyncmr as mr


@dataclass(frozen=True)
class Trail:
    folder: Path

    def mark(self):
        """In a task: note this attempt. False if it was noted before."""
        task = mr.current_task()
        path = self.folder / f"mark-{task.job}-{task.phase}-{task.number}-{task.attempt}"
        if path.exists():
            return False
        facts = {name: getattr(task, name) for name in ("job", "phase", "number", "attempt")}
        draft = self.folder / f"draft-{os.getpid()}"
        draft.write_text(json.dumps(facts | {"pid": os.getpid(), "worker": os.environ.get("FLEET_WORKER")}))
        draft.rename(path)
        return True

    def marks(self, **wanted):
        found = (json.loads(path.read_text()) for path in sorted(self.folder.glob("mark-*")))
        return [SimpleNamespace(**facts) for facts in found if wanted.items() <= facts.items()]

    def hold(self, gate="go"):
        while not (self.folder / f"gate-{gate}").exists():
            time.sleep(0.01)

    def open(self, gate="go"):
        (self.folder / f"gate-{gate}").touch()

    def is_first(self, name):
        """True for one caller in all processes."""
        try:
            (self.folder / f"first-{name}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def ids_job(trail, before=lambda task: None, *, shuffled=True, random_keys=False, padding=0, **more):
    """Passes every line through once. Each attempt is marked, and then `before` is called with its task."""

    def begin():
        if trail.mark():
            before(mr.current_task())

    def spread(lines):
        begin()
        for line in lines:
            mr.increment("mapped")
            key = random.SystemRandom().randrange(1000) if random_keys else int(line)
            yield (key, line + " " * padding) if shuffled else line

    def gather(key, lines):
        begin()
        for line in lines:
            mr.increment("reduced")
            yield line.strip()

    return mr.Job(map_split=spread, reduce=gather if shuffled else None, **more)
