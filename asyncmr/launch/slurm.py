"""`--on slurm`: a job array with a worker in each task, so work starts when the first leaves the queue.

The nodes run the client's own Python, and dial the submitting machine, as those of `srun` do.
"""

import asyncio
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.launch.addresses import own_addresses
from asyncmr.launch.base import LaunchError, Wanted
from asyncmr.launch.master_here import MasterHere
from asyncmr.launch.programs import last_lines, output_of, require_programs
from asyncmr.storage.scratch import Scratch
from asyncmr.wire.http.access import state_home

_OWN_OPTIONS = ("array", "clusters", "job-name", "nodes", "ntasks", "parsable", "test-only", "wait", "wrap")
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
_ENDED |= {"PREEMPTED", "TIMEOUT"}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 15.0
_QUIET_QUEUE_SECONDS = 4
_REMOVAL_SECONDS = 90


class Slurm(MasterHere):
    listens_on, reaches_workers = "0.0.0.0", True

    def __init__(self, wanted: Wanted, token: str, say: Callable[[str], None]) -> None:
        super().__init__(wanted, token, say)
        self._asked = self.workers = wanted.workers or 1
        self._logs: Scratch | None = None
        self.command = self._sbatch_command()
        require_programs("slurm", "sbatch", "squeue", "scancel")

    def script(self, orders: dict[str, Any]) -> str:
        """Slurm shows a job's script only to its owner. A node that lacks the logs' folder keeps no log."""
        logs = quote(self._logs.path if self._logs else "")
        return (
            "#!/bin/sh\n"
            f'if [ -w {logs} ]; then exec >> {logs}/"$SLURM_ARRAY_TASK_ID" 2>&1; fi\n'
            f"exec {quote(sys.executable)} -P -m asyncmr.launch.node << 'END'\n{json.dumps(orders)}\nEND\n"
        )

    async def run_workers(self, master_port: int, gateway_port: int) -> None:
        orders = self.node_orders(master_port, gateway_port)
        orders["keeper_hosts"] = [*own_addresses(), "127.0.0.1"]
        if not any(name == "output" for name, _ in self.wanted.options):
            self._logs = _folder_for_logs()
        submitting = asyncio.ensure_future(output_of(*self.command, stdin=self.script(orders)))
        try:
            job = (await asyncio.shield(submitting)).strip().partition(";")[0]
            await self._watch(job)
        finally:
            await asyncio.wait([submitting])  # Or the job could arrive after its cancellation.
            with suppress(LaunchError):
                await self._cancel()

    async def remove(self) -> None:
        await self._cancel()
        if logs := self._logs or _folder_for_logs():
            logs.delete()

    def _sbatch_command(self) -> list[str]:
        wanted, given = self.wanted, []
        for name, value in wanted.options:
            if not re.fullmatch(r"[a-z][a-z-]+", name):
                raise UsageError(f"--on-option takes a long option of sbatch, such as time=30, not {name!r}")
            if name in _OWN_OPTIONS:
                raise UsageError(f"--on slurm decides on sbatch's --{name} itself")
            given.append(f"--{name}" if value is None else f"--{name}={value}")
        # The last of two settings wins, so the user's come between our defaults and what must hold.
        defaults = ["--output=/dev/null"]
        defaults += [f"--cpus-per-task={wanted.slots}"] if wanted.slots else []
        defaults += [f"--gres=gpu:{wanted.gpus}"] if wanted.gpus else []
        shape = [f"--job-name={wanted.name}", f"--array=1-{self._asked}", "--nodes=1", "--ntasks=1"]
        return ["sbatch", *defaults, *given, *shape, "--parsable"]

    async def _tasks(self) -> dict[str, tuple[str, str]]:
        """The state of each task and the reason for it, by its number in the array."""
        selection = ("--me", f"--name={self.wanted.name}", "--states=all", "--array")
        table = await output_of("squeue", *selection, "--noheader", "--format=%K|%T|%r")
        rows = (line.strip().split("|", 2) for line in table.splitlines())
        return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}

    async def _watch(self, job: str) -> None:
        clock = asyncio.get_running_loop().time
        submitted_at, pause_seconds = clock(), _FIRST_PAUSE_SECONDS
        living, told = {str(number) for number in range(1, self._asked + 1)}, set()
        while True:
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(1.3 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            try:
                tasks = await self._tasks()
            except LaunchError:  # The workers do not need the controller.
                continue
            states = {number: tasks.get(number, ("COMPLETED", ""))[0] for number in living}
            if ended := sorted((number for number in living if states[number] in _ENDED), key=int):
                living.difference_update(ended)
                self.workers = len(living)
                why = f"{job}_{ended[0]} has ended as {states[ended[0]]}{self._log_of(ended[0])}"
                if not living:
                    raise LaunchError(f"no worker is left: Slurm's job {why}")
                self.say(f"Going on with {len(living)} of {self._asked} workers: Slurm's job {why}")
            waiting = [tasks[number][1] for number in living if states[number] == "PENDING"]
            if waiting and clock() - submitted_at > _QUIET_QUEUE_SECONDS and min(waiting) not in told:
                told.add(min(waiting))
                self.say(f"{len(waiting)} of {self._asked} workers wait in Slurm's job {job}: {min(waiting)}")

    def _log_of(self, number: str) -> str:
        with suppress(OSError):
            if self._logs:
                return last_lines(Path(self._logs.path, number).read_bytes())
        return f"\n  It left no log in {state_home()}. To choose another place: --on-option output=FILE"

    async def _cancel(self) -> None:
        await output_of("scancel", "--me", f"--name={self.wanted.name}")
        with suppress(TimeoutError):  # Slurm has the order, and a node that is down may take long to confirm.
            async with asyncio.timeout(_REMOVAL_SECONDS):
                pause_seconds = 0.1
                while any(state not in _ENDED for state, _ in (await self._tasks()).values()):
                    await asyncio.sleep(pause_seconds := 1.5 * pause_seconds)


def _folder_for_logs() -> Scratch | None:
    """In the home, which nodes usually share. This also deletes those of keepers that were killed."""
    with suppress(OSError, UsageError):
        state_home().mkdir(0o700, parents=True, exist_ok=True)
        return Scratch.fresh(str(state_home()))
    return None
