"""`--on ssh://a,b`: one ssh connection to each host carries all that passes between it and this machine.

The connection runs `bootstrap`, which installs asyncmr if the host lacks this version (`packages`), and then
becomes a `node`. Two forwarded ports lead back to the master and the gateway, so the hosts need no route to
this machine. If a firewall parts them from each other too, the shuffle takes a detour through here.
"""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress

from asyncmr.errors import UsageError
from asyncmr.launch.base import LaunchError, Wanted
from asyncmr.launch.gateway import Streams
from asyncmr.launch.master_here import MasterHere
from asyncmr.launch.node import identity
from asyncmr.launch.oversight import worker_at
from asyncmr.launch.programs import require_programs
from asyncmr.launch.ssh.connection import ConnectionEnded, HostConnection
from asyncmr.launch.ssh.hosts import SshHost, parse_hosts
from asyncmr.launch.ssh.packages import Packages

_LOOK_SECONDS = 1
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 30
# A run fails once it has had no host for this long. A cluster that stays goes on trying.
_PATIENCE_SECONDS = 60


class Ssh(MasterHere):
    listens_on, reaches_workers = "127.0.0.1", False

    def __init__(self, wanted: Wanted, token: str, say: Callable[[str], None]) -> None:
        super().__init__(wanted, token, say)
        hosts = parse_hosts(wanted.on.removeprefix("ssh://"))
        if (wanted.workers or 0) > len(hosts):
            raise UsageError(f"--workers is {wanted.workers}, but ssh starts one worker on each of the hosts")
        options = []
        for name, value in wanted.options:
            if not (re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", name) and value and value.isprintable()):
                raise UsageError(f"--on-option takes a setting of ssh_config, such as User=me, not {name!r}")
            options.append(f"-o{name}={value}")
        require_programs("ssh://", "ssh")
        self._connections = {host: HostConnection(host, options, say) for host in hosts[: wanted.workers]}
        self._troubles: dict[SshHost, str] = {}
        self._first_start = asyncio.Event()
        self.workers = len(self._connections)

    async def run_workers(self, master_port: int, gateway_port: int) -> None:
        with closing(Packages()) as packages:
            try:
                async with asyncio.TaskGroup() as tasks:
                    for connection in self._connections.values():
                        tasks.create_task(
                            self._keep_connected(connection, packages, master_port, gateway_port)
                        )
            except asyncio.CancelledError:
                for host, connection in self._connections.items():
                    if not (connection.has_answered or host in self._troubles):
                        self.say(f"{host.name} took no part: it had not answered by the end")
                raise

    async def remove(self) -> None:
        """A host cleans up by itself when its connection ends."""

    async def sees(self, paths: list[str]) -> bool:
        """A host that is slow to answer counts as one that does not: serving files is right either way."""
        existing = list(dict.fromkeys(map(_nearest_existing, paths)))
        if not existing:
            return True
        await self._first_start.wait()
        ours = list(map(identity, existing))
        looks = [
            asyncio.ensure_future(connection.look_at(existing))
            for host, connection in self._connections.items()
            if connection.has_started or host not in self._troubles
        ]
        try:
            with suppress(TimeoutError):
                for look in asyncio.as_completed(looks, timeout=_LOOK_SECONDS):
                    if await look != ours:
                        return False
                return None not in ours
            return False
        finally:
            for each in looks:
                each.cancel()

    async def detour(self, address: str, caller: Streams) -> bool:
        name = await worker_at(self._master_url, self.access, address)
        for host, connection in self._connections.items():
            if host.name == name:
                await connection.carry(address, caller)
                return True
        return False

    async def _keep_connected(
        self, connection: HostConnection, packages: Packages, master_port: int, gateway_port: int
    ) -> None:
        """A host that has worked is dialled again when the line drops. Any other is given up."""
        host, clock = connection.host, asyncio.get_running_loop().time
        pause_seconds, lost_at = _FIRST_PAUSE_SECONDS, clock()

        def orders(*ports: int) -> dict[str, object]:
            self._first_start.set()
            self._set_trouble(host, None)
            return self.node_orders(*ports) | {"name": host.name, "has_peers": len(self._connections) > 1}

        while True:
            try:
                await connection.run(packages, (master_port, gateway_port), orders)
            except ConnectionEnded as ended:
                is_news = host not in self._troubles
                if is_news:
                    pause_seconds, lost_at = _FIRST_PAUSE_SECONDS, clock()
                self._set_trouble(host, str(ended))
                is_final = not (ended.was_dropped and connection.has_started)
                is_overdue = not self.wanted.stays and clock() - lost_at > _PATIENCE_SECONDS
                if is_final:
                    connection.has_started = False
                is_hopeless = not any(each.has_started for each in self._connections.values())
                if not self.workers and (is_hopeless or is_overdue):
                    causes = "\n".join(f"{each.name}: {why}" for each, why in self._troubles.items())
                    raise LaunchError(f"no host can be used\n{causes}") from None
                if is_news:
                    self.say(f"Going on without {host.name}{'' if is_final else ' for now'}: {ended}")
                if is_final:
                    return
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)

    def _set_trouble(self, host: SshHost, why: str | None) -> None:
        if why is None:
            self._troubles.pop(host, None)
        else:
            self._troubles[host] = why
        self.workers = len(self._connections) - len(self._troubles)


def _nearest_existing(path: str) -> str:
    """For a glob, or an output that is yet to be made, the folder that holds it."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
