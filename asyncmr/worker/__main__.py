"""`python -m asyncmr.worker`"""

import argparse
import asyncio
import logging
import os
import re
import signal
import sys
from contextlib import ExitStack, suppress
from ipaddress import ip_address

from asyncmr.storage import absolute
from asyncmr.storage.scratch import Scratch, default_scratch_dir
from asyncmr.wire.daemon import Flags, access_from, port_number, positive, run_daemon
from asyncmr.wire.http.access import find_token, require_token
from asyncmr.wire.http.calling import DEFAULT_PORT, master_url
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess
from asyncmr.worker.pool import SlotPool
from asyncmr.worker.resources import find_gpus
from asyncmr.worker.server import Worker, WorkerConfig

log = logging.getLogger("asyncmr.worker")


def _parse() -> argparse.Namespace:
    parser = Flags(
        prog="python -m asyncmr.worker",
        description="Run a master's tasks, and serve their output to the other workers.",
        epilog="The token is ASYNCMR_TOKEN, or the one that a master of this user made on this machine.",
    )
    parser.flag("--master", "URL", "the master's address", f"http://127.0.0.1:{DEFAULT_PORT}")
    parser.flag("--slots", "N", "tasks at once (default: what cores and memory allow)", type=positive(int))
    parser.flag(
        "--gpus",
        "N",
        "GPUs for tasks with gpus= (default: those that CUDA_VISIBLE_DEVICES or nvidia-smi lists)",
        type=int,
    )
    parser.flag("--scratch-dir", "DIR", "local disk for shuffle files and sorting", default_scratch_dir())
    parser.flag("--port", "PORT", "the port of the shuffle server; 0 picks a free one", 0, type=port_number)
    parser.flag("--host", "HOST", "the address to listen on (default: the one that reaches the master)")
    parser.flag("--advertise", "HOST", "how other machines reach this one (default: the same)", type=_host)
    parser.flag("--name", "NAME", "what errors and the dashboard call this worker (default HOSTNAME:PORT)")
    parser.flag(
        "--local-paths", "PATHS", "folders on this machine's own disks, colon-separated; their maps run here"
    )
    parser.flag(
        "--grace", "SECONDS", "after SIGTERM, the time to finish running tasks", 20, type=positive(float)
    )
    return parser.parse()


def _host(text: str) -> str:
    with suppress(ValueError):
        if not (address := ip_address(text.strip("[]"))).is_unspecified:
            return str(address)
    if re.fullmatch(r"[\w-]+(\.[\w-]+)*\.?", text) and text != "0.0.0.0":
        return text
    raise argparse.ArgumentTypeError(f"{text!r} is not one machine's name or address; a port goes in --port")


async def _work(flags: argparse.Namespace, worker: asyncio.Future[Worker]) -> None:
    with ExitStack() as cleanup:
        scratch = Scratch.fresh(absolute(flags.scratch_dir))
        cleanup.callback(scratch.delete)
        slots = flags.slots or machine.default_slots()
        if slots > (fitting := machine.slots_in_memory()):
            log.warning(
                "%d MB of memory holds %d slots at the default budget, not %d: run jobs with less --memory",
                *(machine.memory_bytes() // 2**20, fitting, slots),
            )
        gpus = find_gpus(flags.gpus)
        pool = SlotPool(slots, TemplateProcess(), gpus)
        cleanup.callback(pool.close)
        if find_token() is None:
            log.warning("no token: waiting for a master on this machine to make one. Or set ASYNCMR_TOKEN")
        while find_token() is None:
            await asyncio.sleep(0.2)
        config = WorkerConfig(
            master_url(flags.master),
            access_from(flags, require_token()),
            scratch.path,
            slots,
            name=flags.name or "",
            host=flags.host,
            port=flags.port,
            advertise=flags.advertise,
            local_paths=tuple(absolute(path) for path in (flags.local_paths or "").split(os.pathsep) if path),
        )
        worker.set_result(Worker(config, pool))
        await worker.result().serve()


async def _serve(flags: argparse.Namespace) -> None:
    loop = asyncio.get_running_loop()
    worker: asyncio.Future[Worker] = loop.create_future()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, signals.put_nowait, number)

    async def leave(grace_seconds: float) -> None:
        log.info("leaving within %g s", grace_seconds)
        if worker.done():
            await worker.result().leave(grace_seconds)
        working.cancel()

    async def handle_signals() -> None:
        """SIGTERM starts the grace period, and SIGINT ends it. Supervisors may send SIGTERM twice."""
        if await signals.get() == signal.SIGTERM:
            others.append(tasks.create_task(leave(flags.grace)))
            while await signals.get() == signal.SIGTERM:
                pass
        await leave(0)

    async with asyncio.TaskGroup() as tasks:
        working, others = tasks.create_task(_work(flags, worker)), [tasks.create_task(handle_signals())]
        await asyncio.wait([working])
        for task in others:
            task.cancel()


def main() -> int:
    flags = _parse()
    return run_daemon(lambda: _serve(flags))


if __name__ == "__main__":
    sys.exit(main())
