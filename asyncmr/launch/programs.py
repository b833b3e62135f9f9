"""Runs the system's own programs, with no shell in between."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from shutil import which
from subprocess import PIPE

from asyncmr.errors import UsageError
from asyncmr.launch.base import LaunchError

_EXIT_SECONDS = 5


def require_programs(system: str, *names: str) -> None:
    for name in names:
        if not which(name):
            raise UsageError(f"--on {system} needs the program {name}, which is not on PATH")


@asynccontextmanager
async def started(*command: str) -> AsyncIterator[asyncio.subprocess.Process]:
    """A program with pipes for all three streams. It does not outlive the block."""
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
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
