"""A whole master: the scheduler's runtime behind its HTTP server."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from asyncmr.master.routes import Routes
from asyncmr.master.runtime import Master
from asyncmr.master.status.routes import Dashboard
from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import open_session
from asyncmr.wire.http.serving import application, listening, url_of


class MasterConfig(Struct, frozen=True):
    access: Access
    state_dir: str | None
    host: str = "127.0.0.1"
    port: int = 0
    worker_timeout_seconds: float = 15.0
    calls_workers_back: bool = True
    """False for a master that has no route to its workers, which reach it through tunnels."""


async def serve_master(config: MasterConfig, on_ready: Callable[[str], None]) -> None:
    """Serve until cancelled. `on_ready` gets the master's URL."""
    master = Master(config.state_dir, config.worker_timeout_seconds)
    async with open_session(config.access) as session, asyncio.TaskGroup() as tasks:
        running = tasks.create_task(master.run())
        await master.ready.wait()
        dashboard = Dashboard(master, config.access)
        app = application(config.access, identity=lambda: "", otherwise=dashboard.sign_in.gate)
        Routes(master, session, config.calls_workers_back).add_to(app)
        dashboard.add_to(app)
        tasks.create_task(dashboard.follow_large_jobs())
        async with listening(app, config.host, config.port, config.access) as port:
            on_ready(url_of(config.access, config.host, port))
            await running
