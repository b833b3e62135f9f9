"""`python -m asyncmr.launch.node`: looks after the worker on an ssh host or a Slurm node.

Its orders are the first line of its standard input, so the token is in no command line. It then listens to a
*lifeline*: the rest of that input under ssh, and a connection to the keeper's gateway under Slurm. When the
lifeline closes or falls silent, it stops the worker and deletes what that has left. A worker that is killed
before then is started again.

Each line on the lifeline is a list of paths, most often empty. For any other it prints their `identity`.
"""

import ctypes
import json
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.launch.addresses import is_loopback_address, own_addresses, with_port

REPLY_PREFIX = "asyncmr-says "
"""Sets a reply apart from whatever a login script prints."""
BEAT_SECONDS = 5
_SILENCE_SECONDS = 60
_DIAL_SECONDS = 3
_EXIT_SECONDS = 10
_RESTART_SECONDS = 1
# A worker that dies this often in a row, this soon after its start, will never work here.
_EARLY_DEATHS, _EARLY_SECONDS = 5, 10
_SET_PDEATHSIG = 1


def identity(path: str) -> list[int] | None:
    """Equal on two machines only if both have the very same file there. A copy has another change time."""
    with suppress(OSError):
        # Opening makes NFS ask its server, where `stat` may answer from a cache.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        found = os.fstat(descriptor)
        os.close(descriptor)
        return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
    return None


def signal_at_parents_death(number: int) -> Callable[[], object] | None:
    """A `preexec_fn`. Only Linux has the means."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_SET_PDEATHSIG, number, 0, 0, 0)


class _Lifeline:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._unread = descriptor, b""

    def read(self, patience_seconds: float = _SILENCE_SECONDS) -> Any:
        """The next line's value, or None if there will be no more."""
        with suppress(OSError, ValueError):
            while b"\n" not in self._unread:
                is_ready = select.select([self._descriptor], [], [], patience_seconds)[0]
                if not (is_ready and (data := os.read(self._descriptor, 2**16))):
                    return None
                self._unread += data
            line, _, self._unread = self._unread.partition(b"\n")
            return json.loads(line)
        return None

    def follow(self, on_end: Callable[[], None]) -> None:
        with suppress(OSError):
            while (paths := self.read()) is not None:
                if paths:
                    _reply(list(map(identity, paths)))
        on_end()


def _reply(value: object) -> None:
    print(f"\n{REPLY_PREFIX}{json.dumps(value)}", flush=True)


def _find_keeper(orders: dict[str, Any]) -> tuple[str, _Lifeline]:
    """The first of the keeper's addresses at which it answers, since a machine may be on several networks."""
    port = orders["gateway_port"]
    for host in orders["keeper_hosts"]:
        with suppress(OSError), socket.create_connection((host, port), _DIAL_SECONDS) as connection:
            connection.sendall(b"HOLD\r\n\r\n")
            if _Lifeline(connection.fileno()).read(_DIAL_SECONDS) == orders["cluster"]:
                return host, _Lifeline(connection.detach())
    tried = ", ".join(orders["keeper_hosts"])
    raise SystemExit(f"{socket.gethostname()} cannot reach the submitting machine's port {port} at {tried}")


def _address_for_peers() -> str | None:
    """The address at which ssh came in. The route to the master says nothing, as that is a tunnel."""
    arrived_at = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    return next((each for each in (*arrived_at, *own_addresses()) if not is_loopback_address(each)), None)


def _slurm_slots() -> int | None:
    """Not every site confines a job to the cores that it was given."""
    from asyncmr.worker import machine

    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(int(granted), machine.default_slots()) if granted.isdigit() else None


def _supervise(command: list[str], environment: dict[str, str], lifeline: _Lifeline) -> int:
    events: queue.SimpleQueue[int | None] = queue.SimpleQueue()  # A signal for the worker, or its exit.
    signal.signal(signal.SIGTERM, lambda *_: events.put(signal.SIGTERM))
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: events.put(signal.SIGINT))
    threading.Thread(target=lifeline.follow, args=[lambda: events.put(signal.SIGINT)], daemon=True).start()
    signal.signal(signal.SIGCHLD, lambda *_: events.put(None))
    early_deaths = 0
    while early_deaths < _EARLY_DEATHS:
        began_at = time.monotonic()
        worker = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            preexec_fn=signal_at_parents_death(signal.SIGINT),
        )
        is_ending = False
        while worker.poll() is None:
            if event := events.get():
                is_ending = True
                worker.send_signal(event)
            if event == signal.SIGINT:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_EXIT_SECONDS)
                worker.kill()
        if worker.returncode < 0:
            time.sleep(_RESTART_SECONDS)  # Its slots need a moment to die too.
            _delete_abandoned_scratch()
        if is_ending or worker.returncode >= 0:
            return max(worker.returncode, 0)
        early_deaths = early_deaths + 1 if time.monotonic() - began_at < _EARLY_SECONDS else 0
    raise SystemExit(f"the worker keeps dying as it starts: {signal.strsignal(-worker.returncode)}")


def _delete_abandoned_scratch() -> None:
    from asyncmr.storage.scratch import Scratch, default_scratch_dir

    with suppress(UsageError):
        Scratch.fresh(default_scratch_dir()).delete()


def main() -> int:
    _reply("started")
    lifeline = _Lifeline(0)
    if (orders := lifeline.read()) is None:
        return 1
    flags = {"--name": orders.get("name"), "--slots": orders["slots"], "--gpus": orders["gpus"]}
    if "keeper_hosts" in orders:
        host, lifeline = _find_keeper(orders)
        flags["--slots"] = flags["--slots"] or _slurm_slots()
    else:
        host = "127.0.0.1"
        if orders["has_peers"] and not (
            os.environ.get("ASYNCMR_HOST") or os.environ.get("ASYNCMR_ADVERTISE")
        ):
            flags["--host"] = _address_for_peers()
    flags["--master"] = f"http://{with_port(host, orders['master_port'])}"
    command = [sys.executable, "-P", "-m", "asyncmr.worker"]
    command += [f"{flag}={value}" for flag, value in flags.items() if value is not None]
    tunnel = {"ASYNCMR_FILES_TUNNEL": with_port(host, orders["gateway_port"])}
    if orders.get("has_peers"):
        tunnel["ASYNCMR_SHUFFLE_DETOUR"] = f"http://{tunnel['ASYNCMR_FILES_TUNNEL']}"
    # Certificates that the user has for another cluster mean nothing to this one.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ASYNCMR_TLS_")}
    return _supervise(command, inherited | orders["variables"] | tunnel, lifeline)


if __name__ == "__main__":
    sys.exit(main())
