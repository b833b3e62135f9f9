"""The master's side of the protocol, under `/v1/`."""

import asyncio
import errno
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from asyncmr.errors import UsageError
from asyncmr.master.journal import JournalError
from asyncmr.master.runtime import Master
from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import UnknownWorker
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.members import KnownWorker
from asyncmr.master.scheduler.runs import KnownRun
from asyncmr.storage import absolute
from asyncmr.wire.http.calling import NETWORK_ERRORS, reason
from asyncmr.wire.http.serving import receive, reply
from asyncmr.wire.jobs import ClusterInfo, JobSpec, Presence
from asyncmr.wire.messages import MAX_CODE_BYTES, MAX_JOB_BYTES, PYTHON_VERSION
from asyncmr.wire.runs import BeginRun, EndRun
from asyncmr.wire.workers import Complaint, Heartbeat, Join, LeaseRequest, Leave, Report, Welcome

_MAX_WAIT_SECONDS = 60.0
_PROBE_SECONDS = 5.0
# A dying process closes its connections and its port in no fixed order.
_DYING_SECONDS = 0.1
# Many workers follow a job's locations, so each hears of new ones in batches, at this total rate.
_LOCATION_REPLIES_PER_SECOND = 200


class Routes:
    def __init__(self, master: Master, session: aiohttp.ClientSession, calls_back: bool = True) -> None:
        self._calls_back = calls_back
        self._master, self._scheduler, self._session = master, master.scheduler, session

    def add_to(self, app: web.Application) -> None:
        app.middlewares.append(_errors)
        app.add_routes(
            [
                web.post("/v1/join", self.join),
                web.post("/v1/lease", self.lease),
                web.post("/v1/heartbeat", self._event(Heartbeat, self._scheduler.heartbeat)),
                web.post("/v1/report", self._event(Report, self._scheduler.report)),
                web.post("/v1/complain", self._event(Complaint, self._scheduler.complain)),
                web.post("/v1/leave", self.leave),
                web.post("/v1/presence", self.presence),
                web.get("/v1/clients/{client}/hold", self.hold),
                web.post("/v1/jobs", self.submit),
                web.get("/v1/jobs/{job}", self.status),
                web.get("/v1/jobs/{job}/brief", self.brief),
                web.get("/v1/jobs/{job}/locations", self.locations),
                web.get("/v1/jobs/{job}/summaries", self.summaries),
                web.post("/v1/jobs/{job}/cancel", self.cancel),
                web.post("/v1/begin", self.begin_run),
                web.post("/v1/end", self.end_run),
                web.get("/v1/runs/{run}", self.run_status),
                web.post("/v1/runs/{run}/cancel", self.cancel_run),
            ]
        )

    async def join(self, request: web.Request) -> web.Response:
        join = await receive(request, Join)
        if join.python != PYTHON_VERSION:
            raise UsageError(
                f"the worker {join.name} runs Python {join.python} and the master {PYTHON_VERSION}: "
                "use one version on every machine"
            )
        if self._calls_back:
            await self._probe(join)
        self._master.decide(self._scheduler.join, join)
        return reply(Welcome(self._scheduler.heartbeat_seconds, self._scheduler.worker_timeout_seconds))

    async def _probe(self, join: Join) -> None:
        """If the master cannot reach a worker at its address, reducers will not either."""
        try:
            if await self._health(join) == f"ok {join.id}".encode():
                return
            problem = "something else answers there"
        except NETWORK_ERRORS as error:
            problem = reason(error)
        raise UsageError(
            f"the master cannot reach the worker {join.name} at {join.address} ({problem}): open that port, "
            "or give --advertise a host by which other machines know this one"
        )

    async def _health(self, join: Join) -> bytes:
        # With no token, since a mistyped address may be anybody's.
        headers = {"Authorization": "", "Connection": "close"}
        timeout = aiohttp.ClientTimeout(total=_PROBE_SECONDS)
        async with self._session.get(
            f"{join.address}/healthz", timeout=timeout, headers=headers, allow_redirects=False
        ) as answer:
            return await answer.content.read(200)

    async def _look_for(self, worker: KnownWorker) -> None:
        """A worker's long-poll has broken off. If its port is closed too, it is dead."""
        broken_at = self._master.now()
        await asyncio.sleep(_DYING_SECONDS)
        if worker.seen_at > broken_at or worker.id not in self._scheduler.workers:
            return
        try:
            await self._health(worker.join)
        except NETWORK_ERRORS as error:
            if isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
                self._master.decide(self._scheduler.died, worker.id)

    async def lease(self, request: web.Request) -> web.Response:
        """The long-poll for new orders. Answering it changes nothing, so no task is lost with the answer."""
        lease = await receive(request, LeaseRequest)
        worker = self._scheduler.workers.get(lease.worker)
        if worker and worker.version <= lease.seen:
            try:
                await self._master.wait(("orders", lease.worker), _wait_seconds(request))
            except asyncio.CancelledError:
                self._master.start(self._look_for(worker))
                raise
        return self._orders(lease.worker, lease.seen)

    def _event(self, kind: type[Heartbeat | Report | Complaint], event: Callable[..., Any]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            message = await receive(request, kind)
            self._master.decide(event, message, answering=message.worker)
            return self._orders(message.worker, message.seen)

        return handle

    def _orders(self, worker: str, seen: int) -> web.Response:
        self._master.check()
        return reply(views.orders(self._scheduler, worker, seen))

    async def leave(self, request: web.Request) -> web.Response:
        self._master.decide(self._scheduler.leave, (await receive(request, Leave)).worker)
        return reply(None)

    async def presence(self, request: web.Request) -> web.Response:
        presence = await receive(request, Presence)
        for temp_dir in presence.temp_dirs:
            _check_absolute(temp_dir)
        self._master.decide(self._scheduler.presence, presence)
        client = self._scheduler.clients.get(presence.client)
        if client and client.gone:
            await self._master.wait(("swept", presence.client), _wait_seconds(request))
        return reply(ClusterInfo(self._scheduler.placement.slots, self._scheduler.worker_timeout_seconds / 3))

    async def hold(self, request: web.Request) -> web.StreamResponse:
        """A client counts as present while this connection is open, however long it is paused.

        Its kernel closes the connection when it dies. If its whole machine goes, the writes fail in the end.
        """
        response, name = web.StreamResponse(), request.match_info["client"]
        if name not in self._scheduler.clients:
            raise web.HTTPGone(text="the master knows no such client")
        with suppress(ConnectionError, JournalError):
            await response.prepare(request)
            while (client := self._scheduler.clients.get(name)) and not client.gone:
                self._master.decide(self._scheduler.presence, client.presence)
                await response.write(b".")
                await asyncio.sleep(self._scheduler.worker_timeout_seconds / 3)
        return response

    async def submit(self, request: web.Request) -> web.Response:
        spec = await receive(request, JobSpec, MAX_JOB_BYTES)
        if spec.code.size_bytes > MAX_CODE_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_CODE_BYTES, spec.code.size_bytes)
        _check_absolute(spec.output)
        await self._master.submit(spec)
        return reply(None)

    async def status(self, request: web.Request) -> web.Response:
        job = self._job(request)
        if not job.ended:
            await self._master.wait(("end", job.id), _wait_seconds(request))
        self._master.check()
        status = views.status(self._scheduler, job, self._master.now())
        if "prints" in request.query:
            status = views.with_prints(status, job, _number(request, "prints"))
        return reply(status)

    async def brief(self, request: web.Request) -> web.Response:
        return reply(views.brief(self._job(request, running=True)))

    async def locations(self, request: web.Request) -> web.Response:
        job, cursor = self._job(request, running=True), _number(request, "cursor")
        if cursor == job.locations.cursor:
            await self._master.wait(("locations", job.id), _wait_seconds(request))
        pause = len(self._scheduler.workers) / _LOCATION_REPLIES_PER_SECOND
        if cursor >= job.locations.awaited_cursor:
            await self._master.wait(("awaited locations", job.id), min(pause, _wait_seconds(request)))
        self._master.check()
        return reply(job.locations.since(cursor))

    async def summaries(self, request: web.Request) -> web.Response:
        job, stage = self._job(request, running=True), _number(request, "stage")
        if stage >= len(job.stages):
            raise web.HTTPBadRequest(text=f"the job has no stage {stage}")
        self._master.check()
        return reply(views.summaries(job.stages[stage]))

    async def cancel(self, request: web.Request) -> web.Response:
        self._master.decide(self._scheduler.cancel, self._job(request).id, "cancelled on request")
        return reply(None)

    async def begin_run(self, request: web.Request) -> web.Response:
        begin = await receive(request, BeginRun)
        self._master.decide(self._scheduler.begin_run, begin)
        return reply(
            views.run_status(self._scheduler, self._scheduler.runs[begin.run.id], self._master.now())
        )

    async def end_run(self, request: web.Request) -> web.Response:
        self._master.decide(self._scheduler.end_run, await receive(request, EndRun))
        return reply(None)

    async def run_status(self, request: web.Request) -> web.Response:
        job = self._scheduler.jobs.get(request.match_info["run"])
        run = self._scheduler.runs[job.spec.run_id] if job else self._run(request)
        if not run.ended:
            await self._master.wait(("run", run.id), _wait_seconds(request))
        self._master.check()
        return reply(views.run_status(self._scheduler, run, self._master.now()))

    async def cancel_run(self, request: web.Request) -> web.Response:
        self._master.decide(self._scheduler.cancel_run, self._run(request).id, "cancelled on request")
        return reply(None)

    def _run(self, request: web.Request) -> KnownRun:
        name = request.match_info["run"]
        if name not in self._scheduler.runs:
            raise web.HTTPGone(
                text=f"the master knows no run {name!r}: `asyncmr jobs` lists those that it does"
            )
        return self._scheduler.runs[name]

    def _job(self, request: web.Request, running: bool = False) -> ScheduledJob:
        name = request.match_info["job"]
        job = (self._scheduler.running_jobs if running else self._scheduler.jobs).get(name)
        if job is None:
            raise web.HTTPGone(
                text=f"the master knows no job {name!r}: `asyncmr jobs` lists those that it does"
            )
        return job


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except UnknownWorker:
        raise web.HTTPGone(text="the master has given this worker up") from None
    except JournalError as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from None


def _number(request: web.Request, name: str) -> int:
    text = request.query.get(name, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise web.HTTPBadRequest(text=f"{name} must be a whole number")
    return int(text)


def _wait_seconds(request: web.Request) -> float:
    return min(_number(request, "wait_ms") / 1000, _MAX_WAIT_SECONDS)


def _check_absolute(path: str) -> None:
    if "\0" in path or absolute(path) != path:
        raise UsageError(f"{path!r} is not an absolute path or an object-store URL")
