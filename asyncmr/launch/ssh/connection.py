"""The keeper's end of the ssh connection to one host."""

import asyncio
import json
import os
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from asyncmr.launch.base import LaunchError
from asyncmr.launch.gateway import Streams, relay
from asyncmr.launch.node import BEAT_SECONDS, REPLY_PREFIX
from asyncmr.launch.programs import keep_end, last_lines, output_of, started
from asyncmr.launch.ssh.hosts import SshHost
from asyncmr.launch.ssh.packages import Packages

# Any login shell can run this, and only the size of our own script is ever put into it.
_REMOTE_COMMAND = (
    "sh -c 'for python in python3 python; do command -v $python > /dev/null && "
    'exec $python -I -c "import sys; exec(sys.stdin.buffer.read({size}))"; done; '
    "echo there is no python3 on PATH >&2; exit 127'"
)
_SETTINGS = (
    "BatchMode=yes",  # The keeper has no terminal.
    "ConnectTimeout=15",
    "ExitOnForwardFailure=yes",
    "RemoteCommand=none",
    "ServerAliveInterval=10",
)
_SSH_FAILED = 255
# Below the range from which a host takes the ports of its outgoing connections.
_FORWARDED_PORTS = range(11000, 32000)
_GOODBYE_SECONDS = 15
# sshd drops logins when more than ten are under way.
_LOGIN_PAUSE_SECONDS = 0.1
_PIECE_BYTES = 2**20


class ConnectionEnded(LaunchError):
    """`was_dropped` is false if the host itself has said that it cannot work."""

    def __init__(self, why: str, was_dropped: bool) -> None:
        super().__init__(why)
        self.was_dropped = was_dropped


class HostConnection:
    def __init__(self, host: SshHost, options: list[str], say: Callable[[str], None]) -> None:
        self.host, self._say = host, say
        # ssh takes the first of two settings, so the user's come first.
        self._ssh = ["ssh", *options, *(f"-o{each}" for each in _SETTINGS), "-T"]
        self.has_answered = self.has_started = False
        self._has_told_of_detour = False
        self._logging_in = asyncio.Lock()
        self._is_listening = asyncio.Event()
        self._looks: deque[asyncio.Future[Any]] = deque()

    async def run(
        self, packages: Packages, local_ports: tuple[int, ...], orders: Callable[..., dict[str, object]]
    ) -> None:
        """Until cancelled, or `ConnectionEnded`. `orders` gets the ports that lead here from the host."""
        ports = secrets.SystemRandom().sample(_FORWARDED_PORTS, len(local_ports))
        forwards = [f"-R{far}:127.0.0.1:{near}" for far, near in zip(ports, local_ports, strict=True)]
        script = Path(__file__).with_name("bootstrap.py").read_bytes()
        command = _REMOTE_COMMAND.format(size=len(script))
        log, own_failure = bytearray(), None
        async with started(*self._ssh, *forwards, *self.host.arguments, command) as ssh:
            assert ssh.stdin and ssh.stdout and ssh.stderr
            self._input, self._output = ssh.stdin, ssh.stdout
            helpers = [asyncio.create_task(each) for each in (keep_end(ssh.stderr, log), self._beat())]
            try:
                self._input.write(script)
                await self._converse(packages, lambda: orders(*ports))
            except ConnectionError:
                pass
            except LaunchError as error:
                own_failure = str(error)
            finally:
                self._is_listening.clear()
                self._looks.clear()
                self._input.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(ssh.wait(), _GOODBYE_SECONDS if self.has_answered else 0.2)
                for helper in helpers:
                    helper.cancel()
                with suppress(LaunchError):  # Only a shared connection (ControlMaster) has kept them.
                    await output_of(*self._ssh, "-Ocancel", *forwards, *self.host.arguments)
        why = own_failure or self._explain(ssh.returncode) + last_lines(log)
        raise ConnectionEnded(why, not own_failure and (ssh.returncode or 0) not in range(128))

    async def look_at(self, paths: list[str]) -> Any:
        """The `identity` of each path on the host."""
        await self._is_listening.wait()
        self._looks.append(look := asyncio.get_running_loop().create_future())
        self._send(paths)
        return await asyncio.shield(look)

    async def carry(self, address: str, caller: Streams) -> None:
        """Relay a connection to the host's worker, through a login of its own."""
        async with self._logging_in:
            await asyncio.sleep(_LOGIN_PAUSE_SECONDS)
        async with started(*self._ssh, "-W", address, *self.host.arguments) as ssh:
            assert ssh.stdin and ssh.stdout
            await relay(caller, (ssh.stdout, ssh.stdin), self._tell_of_detour)

    def _tell_of_detour(self) -> None:
        if not self._has_told_of_detour:
            self._has_told_of_detour = True
            self._say(
                f"Note: another host cannot connect to {self.host.name}, so its shuffle passes through this "
                "machine. Opening the hosts' ports to each other is faster"
            )

    def _explain(self, code: int | None) -> str:
        if code == _SSH_FAILED and not self.has_answered:
            return "ssh failed (it must log in without asking anything)"
        if (code or 0) not in range(128):
            return "the connection was lost"
        return "its worker has stopped" if self.has_started else "asyncmr cannot run there"

    async def _converse(self, packages: Packages, orders: Callable[[], dict[str, object]]) -> None:
        self._send(await packages.description())
        while line := await self._next_line():
            if not line.startswith(REPLY_PREFIX):
                continue
            self.has_answered = True
            match json.loads(line.removeprefix(REPLY_PREFIX)):
                case {"needs": str(part), "platform": platform}:
                    if part == "packages":
                        self._say(f"Installing asyncmr on {self.host.name}")
                    await self._send_file(await packages.archive(part, tuple(platform)))
                case "started":
                    self.has_started = True
                    self._send(orders())
                    self._is_listening.set()
                case list(identities) if self._looks:
                    self._looks.popleft().set_result(identities)

    async def _next_line(self) -> str:
        line = b""
        while True:  # `readline` has a limit, and a run may name any number of inputs.
            try:
                return (line + await self._output.readuntil()).decode(errors="replace")
            except asyncio.LimitOverrunError as overrun:
                line += await self._output.read(overrun.consumed)
            except asyncio.IncompleteReadError:
                return ""

    async def _send_file(self, file: IO[bytes]) -> None:
        size_bytes = os.fstat(file.fileno()).st_size
        self._send(size_bytes)
        for offset in range(0, size_bytes, _PIECE_BYTES):
            self._input.write(os.pread(file.fileno(), _PIECE_BYTES, offset))
            await self._input.drain()

    async def _beat(self) -> None:
        while await self._is_listening.wait():
            self._send([])
            await asyncio.sleep(BEAT_SECONDS)

    def _send(self, value: object) -> None:
        self._input.write(f"{json.dumps(value)}\n".encode())
