"""What ssh and Slurm share: the master runs in the keeper, so the cluster can lose any of its hosts."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from asyncmr.launch.base import Launcher, Wanted
from asyncmr.launch.gateway import Gateway, Streams
from asyncmr.wire.http.secrecy import TOKEN_VARIABLE


class MasterHere(Launcher):
    listens_on: str
    reaches_workers: bool

    def __init__(self, wanted: Wanted, token: str, say: Callable[[str], None]) -> None:
        super().__init__(wanted, token, say)
        self._gateway = Gateway(wanted.name, self.detour)

    @abstractmethod
    async def run_workers(self, master_port: int, gateway_port: int) -> None:
        """As `run`, for the workers alone."""

    async def run(self, on_master: Callable[[str], None]) -> None:
        from asyncmr.master.server import MasterConfig, serve_master  # A client builds a launcher too.

        listening: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        config = MasterConfig(self.access, None, self.listens_on, calls_workers_back=self.reaches_workers)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.outlasting(serve_master(config, listening.set_result)))
            port = int((await listening).rpartition(":")[2])
            self._master_url = f"http://127.0.0.1:{port}"
            on_master(self._master_url)
            async with self._gateway.listening(self.listens_on) as gateway_port:
                await self.run_workers(port, gateway_port)

    async def detour(self, address: str, caller: Streams) -> bool:
        """The gateway's `Detour`."""
        return False

    def expose(self, address: str) -> None:
        self._gateway.exposed.add(address)

    def conceal(self, address: str) -> None:
        self._gateway.exposed.discard(address)

    def node_orders(self, master_port: int, gateway_port: int) -> dict[str, Any]:
        """For `node`. The ports are those that it dials."""
        return {
            "cluster": self.wanted.name,
            "master_port": master_port,
            "gateway_port": gateway_port,
            "slots": self.wanted.slots,
            "gpus": self.wanted.gpus,
            "variables": self.wanted.variables | {TOKEN_VARIABLE: self.access.token},
        }
