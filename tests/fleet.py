"""Real masters, workers and commands as processes on loopback, for tests and benchmarks."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import psutil

import asyncmr as mr
from asyncmr.wire.jobs import ENDED, JobStatus
from asyncmr.wire.messages import unpack

ROOT = Path(__file__).parent.parent
WORKLOADS = ROOT / "workloads"
TOKEN = "a-token-for-tests"


def wait_until(condition, seconds=60, what="the condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {seconds} s"
        time.sleep(0.02)
    return value


def command(*arguments):
    return [sys.executable, "-m", "asyncmr", *map(str, arguments)]


def asyncmr(*arguments, env=None, **options):
    """Run the command line to its end."""
    environment = os.environ | (env or {})
    return subprocess.run(command(*arguments), capture_output=True, text=True, env=environment, **options)


def output_lines(folder):
    return [line for part in sorted(Path(folder).glob("part-*")) for line in part.read_text().splitlines()]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _names_in(folder):
    with suppress(FileNotFoundError, NotADirectoryError):
        return [path for path in folder.iterdir() if path.name != ".lock"]
    return []


class Daemon:
    """One process, with its output in a file."""

    def __init__(self, arguments, log_path, env, **options):
        self.log_path = log_path
        with open(log_path, "w") as log:
            self.process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, **options
            )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"it ended without logging {pattern!r}:\n{self.log}"
            return match

        return wait_until(found, what=f"{pattern!r} in {self.log_path}")

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()


class Background:
    """An event loop in a thread of its own, started when it is first needed."""

    def __init__(self):
        self._thread = None

    def start(self, coroutine):
        """Returns a `concurrent.futures.Future`."""
        if self._thread is None:
            ready = Future()

            async def idle():
                ready.set_result((asyncio.get_running_loop(), closing := asyncio.Event()))
                await closing.wait()

            self._thread = threading.Thread(target=asyncio.run, args=[idle()], daemon=True)
            self._thread.start()
            self._loop, self._closing = ready.result()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self):
        """Cancel what still runs."""
        if self._thread:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(15)
            self._thread = None


class Fleet:
    def __init__(self, folder, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.env = os.environ | {"ASYNCMR_TOKEN": TOKEN} | (env or {})
        self.url, self.master, self.workers, self._daemons = None, None, [], []
        self._clients = Background()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self._clients.close()
        for daemon in self._daemons:
            daemon.kill()

    def spawn(self, name, arguments, env=None, **options):
        log_path = self.folder / f"{name}-{len(self._daemons)}.log"
        self._daemons.append(Daemon(list(map(str, arguments)), log_path, self.env | (env or {}), **options))
        return self._daemons[-1]

    def start_master(self, *flags, worker_timeout=15, module="asyncmr.master", **options):
        """Called again, it starts the master on the same port and state folder."""
        port = self.url.rpartition(":")[2] if self.url else 0
        arguments = [sys.executable, "-m", module, "--port", port, "--state-dir", self.folder / "state"]
        self.master = self.spawn(
            "master", [*arguments, "--worker-timeout", worker_timeout, *flags], **options
        )
        self.url = self.master.wait_for_log(r"listening on (https?://[\w.:\[\]]+)")[1]
        return self.master

    def start_worker(self, *flags, slots=1, name=None, wait=True, **options):
        """The worker has `name` and `scratch`; a name used before gets the same scratch folder.

        Its tasks find that name in the variable `FLEET_WORKER`.
        """
        name = name or f"w{len(self.workers)}"
        scratch = self.folder / f"scratch-{name}"
        arguments = [sys.executable, "-m", "asyncmr.worker", "--master", self.url, "--name", name]
        options["env"] = {"FLEET_WORKER": name} | (options.get("env") or {})
        worker = self.spawn(name, [*arguments, "--slots", slots, "--scratch-dir", scratch, *flags], **options)
        worker.name, worker.scratch = name, scratch
        self.workers.append(worker)
        if wait:
            worker.wait_for_log("joined")
        return worker

    def worker(self, name):
        """The latest of that name."""
        return [worker for worker in self.workers if worker.name == name][-1]

    def start(self, workers=2, slots=1, worker_timeout=15):
        self.start_master(worker_timeout=worker_timeout)
        for worker in [self.start_worker(slots=slots, wait=False) for _ in range(workers)]:
            worker.wait_for_log("joined")
        return self

    def cluster(self, **keywords):
        return mr.Cluster.connect(self.url, token=TOKEN, temp_dir=self.folder / "temp", **keywords)

    def drive(self, main, **keywords):
        """Start `main(cluster)` in the background. Returns a `concurrent.futures.Future`."""

        async def connected():
            async with self.cluster(**keywords) as cluster:
                return await main(cluster)

        return self._clients.start(connected())

    def submit(self, job, inputs, output, **keywords):
        return self.drive(lambda cluster: cluster.run(job, inputs, output), **keywords)

    def scratch_files(self):
        """What the workers have on disk, beside their own empty folders."""
        return [path for folder in self.folder.glob("scratch-*/*") for path in _names_in(folder)]

    def cli(self, *arguments, **options):
        return asyncmr(*arguments, "--master", self.url, env=self.env, **options)

    def detach(self, *arguments):
        """Start `asyncmr run ... --detach`, and return the job's id."""
        done = self.cli("run", *arguments, "--detach")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def get(self, path):
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {TOKEN}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=60
        ) as response:
            return response.read()

    def status(self, job):
        return unpack(self.get(f"/v1/jobs/{job}"), JobStatus)

    def wait_for(self, job, condition=lambda status: status.state in ENDED, seconds=120):
        """The job's status once it meets the condition, by default at its end."""
        return wait_until(
            lambda: condition(status := self.status(job)) and status, seconds, f"job {job}'s state"
        )
