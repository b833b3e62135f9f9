"""Answers the dashboard's requests. Each subject has one document, sent as JSON or shown as a page."""

import asyncio
from collections import Counter
from typing import Any
from urllib.parse import quote

from aiohttp import web

from asyncmr.master.runtime import Master
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.runs import KnownRun
from asyncmr.master.status.attempts import attempt_document, attempt_summary, find_task
from asyncmr.master.status.encoding import json_bytes, utf8
from asyncmr.master.status.jobs import job_document, job_summary
from asyncmr.master.status.pages import PRIVATE_HEADERS, compile_templates, page
from asyncmr.master.status.run_graph import RunGraph
from asyncmr.master.status.runs import (
    RUN_STATES,
    matching_runs,
    notable_steps,
    run_document,
    run_row,
    run_summary,
)
from asyncmr.master.status.statistics_cache import StatisticsCache
from asyncmr.master.status.workers import workers_document

# After this a page shows the statistics so far, and its next refresh goes on.
_PAGE_PATIENCE_SECONDS = 0.08
# A request can gather the statistics of this many attempts and still be answered at once.
_BACKLOG_ATTEMPTS = 5000
_PAGE_LENGTH, _GRAPH_ROWS, _LISTED_STEPS = 50, 200, 20
_SEARCH_CHARACTERS = 300
_REPORTED_STEPS, _REPORTED_LOGS, _REPORTED_GRAPH_ROWS = 30, 5, 2000
# Long enough for a scrape to see how a job ended.
_METRICS_LINGER_SECONDS, _METRICS_JOBS = 300, 100


class Handlers:
    def __init__(self, master: Master, form_proof: str) -> None:
        self._master, self._scheduler, self._form_proof = master, master.scheduler, form_proof
        self._statistics = StatisticsCache()

    async def prepare(self, job: ScheduledJob) -> None:
        """Add up a large job's statistics now, so that a later request need not wait for that."""
        if self._statistics.backlog(job) > _BACKLOG_ATTEMPTS:
            await asyncio.to_thread(compile_templates)
            await self._statistics.read(job)
            if job.state == "succeeded":  # After a restart these have to be added up again.
                await asyncio.to_thread(job.final_counters)

    async def overview(self, request: web.Request) -> web.Response:
        now, offset = self._master.now(), _offset(request)
        search, state = _search(request)
        matching = matching_runs(self._scheduler, search)
        listed = [run for run in matching if state in ("", run.state)]
        listed.sort(key=lambda run: run.ended)
        return page(
            "overview",
            now=now,
            master_url=f"{request.scheme}://{request.host}",
            cluster=workers_document(self._scheduler, now),
            totals=Counter(run.state for run in self._scheduler.runs.values()),
            search=search,
            state=state,
            counts={each: sum(run.state == each for run in matching) for each in RUN_STATES},
            runs=[run_row(self._scheduler, run, now) for run in listed[offset : offset + _PAGE_LENGTH]],
            paging=_paging(offset, len(listed)),
        )

    async def jobs(self, request: web.Request) -> web.Response:
        now, jobs = self._master.now(), reversed(self._scheduler.jobs.values())
        return _json({"jobs": [job_summary(self._scheduler, job, now) for job in jobs]})

    async def runs(self, request: web.Request) -> web.Response:
        now, (search, state) = self._master.now(), _search(request)
        runs = (run for run in matching_runs(self._scheduler, search) if state in ("", run.state))
        return _json({"runs": [run_summary(run, now) for run in runs]})

    async def run(self, request: web.Request) -> web.Response:
        run = self._run(request)
        if _wants_json(request):
            statistics, now = await self._statistics.read_all(run.steps.values()), self._master.now()
            graph = RunGraph(self._scheduler, statistics, now)
            return _json(run_document(self._scheduler, run, graph, now) | {"graph": graph.rows()})
        statistics = await self._statistics.read_all(run.steps.values(), _PAGE_PATIENCE_SECONDS)
        now = self._master.now()
        graph = RunGraph(self._scheduler, statistics, now)
        offset = (
            _offset(request) if "offset" in request.query else graph.busy_row // _GRAPH_ROWS * _GRAPH_ROWS
        )
        return page(
            "run",
            now=now,
            run=run_document(self._scheduler, run, graph, now, _LISTED_STEPS),
            graph=graph.rows(offset, offset + _GRAPH_ROWS),
            paging=_paging(offset, len(graph), _GRAPH_ROWS),
            form_proof=self._form_proof,
        )

    async def cancel_run(self, request: web.Request) -> web.Response:
        run = self._run(request)
        self._master.decide(self._scheduler.cancel_run, run.id, "cancelled from the dashboard")
        raise web.HTTPSeeOther(f"/status/runs/{quote(run.id, safe='')}")

    async def workers(self, request: web.Request) -> web.Response:
        return _json(workers_document(self._scheduler, self._master.now()))

    async def job(self, request: web.Request) -> web.Response:
        job = self._job(request)
        if _wants_json(request):
            statistics = await self._statistics.read(job)
            return _json(job_document(self._scheduler, job, statistics, self._master.now(), every_stage=True))
        statistics = await self._statistics.read(job, _PAGE_PATIENCE_SECONDS)
        now = self._master.now()
        document = job_document(self._scheduler, job, statistics, now)
        return page("job", now=now, job=document, form_proof=self._form_proof)

    async def attempts(self, request: web.Request) -> web.Response:
        """Ended attempts come first and in order, so that an offset stays good while the job runs."""
        job, offset = self._job(request), _offset(request)
        statistics, now = await self._statistics.read(job), self._master.now()
        only, task_name = request.query.get("only", ""), request.query.get("task", "")
        running = list(job.running.values())
        if task_name:
            task = find_task(job, task_name)
            if task is None:
                raise _missing(request, f"job {job.id} has no task {task_name[:50]!r}: name one like map-0")
            chosen = statistics.attempts_at(task)
        elif only == "failed":
            chosen = statistics.failed
        elif only == "printed":
            chosen = statistics.printed + [each for each in running if each.log]
        elif only in ("", "running"):
            chosen = running if only else job.history + running
        else:
            raise web.HTTPBadRequest(text="only must be failed, printed or running")
        if phase := request.query.get("phase", ""):
            if phase not in job.stage_named:
                raise _missing(request, f"job {job.id} has no stage {phase[:50]!r}")
            chosen = [each for each in chosen if each.task.stage.name == phase]
        shown, paging = chosen[offset : offset + _PAGE_LENGTH], _paging(offset, len(chosen))
        if _wants_json(request):
            return _json(paging | {"attempts": [attempt_document(job, each, now) for each in shown]})
        attempts = [attempt_summary(job, each, now) for each in shown]
        summary = job_summary(self._scheduler, job, now)
        narrowed = {"only": only, "task": task_name, "phase": phase}
        return page("attempts", now=now, job=summary, attempts=attempts, paging=paging, **narrowed)

    async def attempt(self, request: web.Request) -> web.Response:
        job, name = self._job(request), request.match_info["attempt"]
        statistics, now = await self._statistics.read(job), self._master.now()
        task = find_task(job, name.rpartition("-")[0])
        siblings = statistics.attempts_at(task) if task else []
        attempt = next((each for each in siblings if each.name == name), None)
        if attempt is None:
            raise _missing(request, f"job {job.id} has no attempt {name[:50]!r}: name one like map-0-1")
        document = attempt_document(job, attempt, now)
        if _wants_json(request):
            return _json(document)
        others = [attempt_summary(job, each, now) for each in siblings[-_PAGE_LENGTH:]]
        summary = job_summary(self._scheduler, job, now)
        return page("attempt", now=now, job=summary, attempt=document, siblings=others)

    async def cancel(self, request: web.Request) -> web.Response:
        job = self._job(request)
        self._master.decide(self._scheduler.cancel, job.id, "cancelled from the dashboard")
        raise web.HTTPSeeOther(f"/status/jobs/{job.id}")

    async def report(self, request: web.Request) -> web.Response:
        """A job as a page that needs nothing else."""
        jobs = [await self._reported(self._job(request))]
        return await asyncio.to_thread(
            page, "report", now=self._master.now(), run=None, jobs=jobs, saved=True
        )

    async def run_report(self, request: web.Request) -> web.Response:
        """A run and its steps as a page that needs nothing else."""
        run = self._run(request)
        statistics, now = await self._statistics.read_all(run.steps.values()), self._master.now()
        graph = RunGraph(self._scheduler, statistics, now)
        document, rows = run_document(self._scheduler, run, graph, now), graph.rows(0, _REPORTED_GRAPH_ROWS)
        jobs = []
        for job in notable_steps(list(statistics), _REPORTED_STEPS, now):
            if job.id in self._scheduler.jobs:
                jobs.append(await self._reported(job))
                await asyncio.sleep(0)
        values = {"run": document, "graph": rows, "paging": _paging(0, len(graph), _REPORTED_GRAPH_ROWS)}
        return await asyncio.to_thread(page, "report", now=now, jobs=jobs, saved=True, **values)

    async def metrics(self, request: web.Request) -> web.Response:
        from asyncmr.master.status.metrics import exposition

        since = self._master.now() - _METRICS_LINGER_SECONDS
        recent = [job for job in self._scheduler.jobs.values() if not job.ended or job.ended_at > since]
        recent.sort(key=lambda job: (job.ended, -job.ended_at))
        jobs = {job: await self._statistics.read(job) for job in recent[:_METRICS_JOBS]}
        headers = PRIVATE_HEADERS | {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=exposition(self._scheduler, jobs, self._master.now()), headers=headers)

    async def _reported(self, job: ScheduledJob) -> dict[str, Any]:
        statistics, now = await self._statistics.read(job), self._master.now()
        logs = [attempt_document(job, each, now) for each in statistics.failed[-_REPORTED_LOGS:]]
        return job_document(self._scheduler, job, statistics, now) | {"logs": logs[::-1]}

    def _run(self, request: web.Request) -> KnownRun:
        name = request.match_info["run"]
        if name not in self._scheduler.runs:
            raise _missing(
                request, f"there is no run {name[:80]!r}: `asyncmr jobs` lists those that it knows"
            )
        return self._scheduler.runs[name]

    def _job(self, request: web.Request) -> ScheduledJob:
        name = request.match_info["job"]
        if name not in self._scheduler.jobs:
            raise _missing(
                request, f"there is no job {name[:80]!r}: `asyncmr jobs` lists those that it knows"
            )
        return self._scheduler.jobs[name]


def _wants_json(request: web.Request) -> bool:
    return request.path.startswith("/api/")


def _json(document: Any) -> web.Response:
    return web.Response(body=json_bytes(document), content_type="application/json", headers=PRIVATE_HEADERS)


def _missing(request: web.Request, text: str) -> web.HTTPNotFound:
    if _wants_json(request):
        return web.HTTPNotFound(text=utf8(text).decode(), headers=PRIVATE_HEADERS)
    shown = page("missing", text=text)
    return web.HTTPNotFound(text=shown.text, headers=shown.headers)


def _offset(request: web.Request) -> int:
    text = request.query.get("offset", "0")
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise web.HTTPBadRequest(text="offset must be a whole number")
    return int(text)


def _search(request: web.Request) -> tuple[str, str]:
    """The words to look for, and the state, if any."""
    search, state = request.query.get("q", "").strip(), request.query.get("state", "")
    if state not in ("", *RUN_STATES):
        raise web.HTTPBadRequest(text=f"state must be one of {', '.join(RUN_STATES)}")
    if len(search) > _SEARCH_CHARACTERS:
        raise web.HTTPBadRequest(text=f"a search may have {_SEARCH_CHARACTERS} characters")
    return search, state


def _paging(offset: int, total: int, length: int = _PAGE_LENGTH) -> dict[str, int | None]:
    return {
        "total": total,
        "offset": offset,
        "previous": max(0, offset - length) if offset else None,
        "next": offset + length if offset + length < total else None,
    }
