"""Adds the dashboard to the master's server. The handlers are imported at the first request, not at start."""

import asyncio
import logging
from functools import cached_property
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler

from asyncmr.master.runtime import Master
from asyncmr.master.status.relative_links import relative_links
from asyncmr.master.status.sign_in import SIGN_IN_PATH, SignIn
from asyncmr.wire.http.access import Access

if TYPE_CHECKING:
    from asyncmr.master.status.handlers import Handlers

_LARGE_JOB_ATTEMPTS = 10_000
_LOOK_SECONDS = 1.0


class Dashboard:
    def __init__(self, master: Master, access: Access) -> None:
        self._master = master
        self.sign_in = SignIn(access, _sign_in_form)

    def add_to(self, app: web.Application) -> None:
        routes = [
            web.get("/", _to_overview),
            web.get("/status/", _to_overview),
            web.get(SIGN_IN_PATH, _to_overview),
            web.get("/status", self._handler("overview")),
            web.post("/status/jobs/{job}/cancel", self._handler("cancel")),
            web.get("/status/jobs/{job}/report", self._handler("report")),
            web.post("/status/runs/{run}/cancel", self._handler("cancel_run")),
            web.get("/status/runs/{run}/report", self._handler("run_report")),
            web.get("/api/jobs", self._handler("jobs")),
            web.get("/api/runs", self._handler("runs")),
            web.get("/api/workers", self._handler("workers")),
            web.get("/metrics", self._handler("metrics")),
        ]
        for root in ("/status", "/api"):
            routes += [
                web.get(root + "/runs/{run}", self._handler("run")),
                web.get(root + "/jobs/{job}", self._handler("job")),
                web.get(root + "/jobs/{job}/attempts", self._handler("attempts")),
                web.get(root + "/jobs/{job}/attempts/{attempt}", self._handler("attempt")),
            ]
        app.add_routes(routes)
        app.middlewares.insert(0, relative_links)

    async def follow_large_jobs(self) -> None:
        """Keep large jobs' statistics up to date until cancelled, or their first page would be slow."""
        jobs = self._master.scheduler.jobs
        try:
            while True:
                for large in [job.id for job in jobs.values() if len(job.history) > _LARGE_JOB_ATTEMPTS]:
                    if large in jobs:
                        await self._handlers.prepare(jobs[large])
                await asyncio.sleep(_LOOK_SECONDS)
        except Exception:  # Jobs must not end with a fault in their statistics.
            logging.getLogger("asyncmr.status").exception("statistics are now gathered only on request")

    @cached_property
    def _handlers(self) -> Handlers:
        from asyncmr.master.status.handlers import Handlers

        return Handlers(self._master, self.sign_in.form_proof)

    def _handler(self, name: str) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            answer: Handler = getattr(self._handlers, name)
            return await answer(request)

        return handle


async def _to_overview(request: web.Request) -> web.Response:
    raise web.HTTPSeeOther("/status")


def _sign_in_form(target: str, refused: bool, takes_token: bool) -> web.Response:
    from asyncmr.master.status.pages import page

    response = page("sign_in", target=target, refused=refused, takes_token=takes_token)
    response.set_status(401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
