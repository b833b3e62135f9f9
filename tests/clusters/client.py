"""A user at the head of a box."""

import json
import os
import re
import sys
from contextlib import suppress

import psutil

from tests.clusters.box import inner
from tests.fleet import wait_until

# Its tasks say that they have begun, and then wait for a file in /srv.
GATED_JOB = """
import os, socket, time
import asyncmr as mr

def wait(line, counts):
    open(f"/srv/began-{socket.gethostname()}", "w").close()
    while not os.path.exists("/srv/go"):
        time.sleep(0.05)
    yield line, 1

async def main(cluster, inputs, output):
    first = await cluster.run(mr.Job(map=lambda line: [(line, 1)], reduce=mr.sum), inputs)
    await cluster.run(mr.Job(map=lambda pair: [pair], reduce=wait), first, output, reducers=8)
"""


class User:
    """`folder` is the current one, as the tests see it. `env` adds to the box's variables."""

    def __init__(self, box, folder, inside, env=None):
        self.box, self.folder, self._started = box, folder, []
        self._where = {"cwd": inside, "env": {"PATH": f"{os.path.dirname(sys.executable)}:{box.env['PATH']}"}}
        self._where["env"] |= env or {}
        folder.mkdir()

    def run(self, *arguments, check=True):
        return self.box.run("asyncmr", *arguments, check=check, **self._where)

    def python(self, script, *arguments):
        self.box.run("python", "-c", script, *arguments, **self._where)

    def start(self, *arguments):
        self._started.append(
            Started(self.box, self.box.start("asyncmr", "asyncmr", *arguments, **self._where))
        )
        return self._started[-1]

    def leave(self):
        """End what a test has left running."""
        for run in self._started:
            with suppress(psutil.NoSuchProcess):
                run.process.kill()
        self.run("down")

    def own_processes(self):
        """All of asyncmr's in the box, with the connections that it has made."""
        found = []
        for process in self.box.processes():
            with suppress(psutil.Error):
                line = " ".join(process.cmdline())
                if re.search(r"asyncmr\.\w|bin/asyncmr |^ssh |^sshd: root|port-forward|stdin\.buffer", line):
                    found.append(process)
        return found

    def keeper(self):
        (found,) = (each for each in self.own_processes() if "asyncmr.launch.keeper" in each.cmdline())
        return found


class Started:
    """A command that is running."""

    def __init__(self, box, daemon):
        self._box, self.daemon, self.process = box, daemon, inner(daemon)

    def api(self, path):
        """By the dashboard's link, as a browser would. None while the master is away."""
        url, key = self.daemon.wait_for_log(r"Dashboard: (\S+)/status\?key=(\w+)").groups()
        answer = self._box.run(
            "curl", "-sfm5", f"-HAuthorization: Bearer {key}", f"{url}/api/{path}", check=False
        )
        return json.loads(answer.stdout) if answer.returncode == 0 else None

    def wait_for_workers(self, condition, what):
        def found():
            assert self.daemon.process.poll() is None, f"the run ended before {what}:\n{self.daemon.log}"
            document = self.api("workers")
            return document and condition(document)

        return wait_until(found, 120, what)

    def busy_worker(self):
        """The name of a worker that has a task and holds the output of others, once two have joined."""

        def found(document):
            busy = [it["name"] for it in document["workers"] if it["busy_slots"] and it["scratch_bytes"]]
            return len(document["workers"]) > 1 and busy and busy[0]

        return self.wait_for_workers(found, "a busy worker")

    def wait_for_loss(self, name):
        def is_lost(document):
            return any(each["name"] == name and not each["left"] for each in document["lost_workers"])

        self.wait_for_workers(is_lost, f"the loss of {name}")

    def succeed(self):
        assert self.daemon.process.wait(600) == 0, self.daemon.log
        return self.daemon.log
