"""Runs the system's own programs, with no shell in between."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from shutil import which
from subprocess import PIPE

from asyncmr.errors import UsageError
from asyncmr.launch.base import LaunchError
from asyncmr.launch.node import signal_at_parents_death

_EXIT_SECONDS = 5
_SHOWN_LINES = 8
_KEPT_LOG_BYTES = 2**14


def require_programs(system: str, *names: str) -> None:
    for name in names:
        if not which(name):
            raise UsageError(f"--on {system} needs the program {name}, which is not on PATH")


@asynccontextmanager
async def started(*command: str) -> AsyncIterator[asyncio.subprocess.Process]:
    """A program with pipes for all three streams. It outlives neither the block nor this process."""
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, preexec_fn=signal_at_parents_death(signal.SIGKILL)
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        with suppress(TimeoutError):  # A child of its own may hold the pipes.
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)


async def output_of(*command: str, stdin: str = "") -> str:
    """What a program prints. If it fails, this raises a `LaunchError` with the program's own message."""
    async with started(*command) as process:
        output, errors = await process.communicate(stdin.encode())
    if process.returncode:
        why = errors.decode(errors="replace").strip() or f"exit code {process.returncode}"
        raise LaunchError(f"{command[0]} failed: {why}")
    return output.decode(errors="replace")


def last_lines(output: bytes | bytearray) -> str:
    """The end of a log, where its cause of death is, indented to follow a message."""
    lines = output.decode(errors="replace").strip().splitlines()[-_SHOWN_LINES:]
    return "".join(f"\n  {line:.500}" for line in lines)


async def keep_end(stream: asyncio.StreamReader, log: bytearray) -> None:
    while data := await stream.read(_KEPT_LOG_BYTES):
        log += data
        del log[:-_KEPT_LOG_BYTES]
