"""Runs one attempt on a worker: gets the job's code, fetches the input, and then runs it in a slot."""

import asyncio
import os
import shutil
import traceback
from collections import deque
from contextlib import suppress
from functools import partial
from glob import escape, glob

from msgspec.structs import replace

from asyncmr.errors import AsyncmrError, MachineError, first_cause
from asyncmr.output.staging import make_durable
from asyncmr.served.choosing import disk_of
from asyncmr.storage import is_url, local_paths_in
from asyncmr.wire.attempts import Assignment, AttemptStatus, Outcome, sum_of_digests
from asyncmr.wire.execution import EdgeInput, RunAttempt, stage_folder
from asyncmr.wire.http.calling import Gone, MasterLink
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.slot import Advance
from asyncmr.wire.workers import JobBrief, Summaries
from asyncmr.worker.fetcher import Fetcher, Peers
from asyncmr.worker.installation import Installation, StillInstalling
from asyncmr.worker.job_store import ShuffleFiles, code_name, read_ahead, unpack_job, writing_scratch
from asyncmr.worker.locations import LocationFollower
from asyncmr.worker.pool import SlotPool
from asyncmr.worker.slot import Slot

_LIVE_LOG_CHARACTERS = 4000
_READ_AHEAD_BYTES = 8 * 2**20
_RECENT_SECONDS = 2.0


class WorkerJob:
    """What a worker keeps for one job.

    It fetches the job's code, and starts to follow the locations of its shuffle files, only when an attempt
    needs them.
    """

    def __init__(self, job: str, scratch: str, link: MasterLink, tasks: asyncio.TaskGroup) -> None:
        self.id, self.folder = job, f"{scratch}/job-{job}"
        self.shuffle_files = ShuffleFiles(self.folder)
        self.locations = LocationFollower(link, job)
        self.code_dir = ""
        self.installation: Installation | None = None
        self.last_error = ""
        self.stages_kept: set[int] = set()
        self._summaries: dict[int, Summaries] = {}
        self._scratch, self._link, self._tasks = scratch, link, tasks
        self._brief: JobBrief | None = None
        self._briefing = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None

    async def brief(self) -> JobBrief:
        """The job's output and settings. The first call fetches them, and unpacks the job's code."""
        async with self._briefing:
            if self._brief is None:
                brief = await self._link.call(f"/v1/jobs/{self.id}/brief", answer=JobBrief)
                if brief.code.python != PYTHON_VERSION:
                    raise MachineError(
                        f"it runs Python {PYTHON_VERSION}, and the job came from {brief.code.python}: "
                        f"send it from Python {PYTHON_VERSION}, or run the cluster on {brief.code.python}"
                    )
                self.code_dir = f"{self._scratch}/{code_name(brief)}"
                unpack_job(self.folder, self.code_dir, brief.code)
                if brief.code.packages and brief.code.packages.pins:
                    self.installation = Installation(self.id, brief.code.packages, self._tasks)
                self._brief = replace(brief, code=replace(brief.code, program=b"", files={}))
            return self._brief

    async def summaries(self, stage: int, digest: int) -> Summaries:
        """The summaries of a stage's tasks. They are cached until the stage's digest changes."""
        async with self._briefing:
            if stage not in self._summaries or self._summaries[stage].digest != digest:
                path = f"/v1/jobs/{self.id}/summaries?stage={stage}"
                self._summaries[stage] = await self._link.call(path, answer=Summaries)
            return self._summaries[stage]

    def keep_only(self, stages: tuple[int, ...]) -> None:
        """Delete the shuffle files of all other stages."""
        for stage in self.stages_kept.difference(stages):
            self.shuffle_files.forget(stage)
            # Renamed at once, since the stage may run here again before they are deleted.
            renamed = f"{self.folder}/old-{os.urandom(4).hex()}"
            with suppress(OSError):
                os.rename(f"{self.folder}/{stage_folder(stage)}", renamed)
                self._tasks.create_task(
                    asyncio.to_thread(partial(shutil.rmtree, renamed, ignore_errors=True))
                )
        self.stages_kept = set(stages)

    def follow_locations(self) -> None:
        self._following = self._following or self._tasks.create_task(self.locations.follow())

    @property
    def is_installing(self) -> bool:
        return self.installation is not None and self.installation.is_under_way

    def stop(self) -> None:
        if self.installation:
            self.installation.stop()
        if self._following:
            self._following.cancel()


class HeldAttempt:
    """An attempt that the master has assigned to this worker, until the master has its report."""

    def __init__(self, assignment: Assignment, job: WorkerJob) -> None:
        self.assignment, self.job = assignment, job
        self.reporting = False
        self._status = AttemptStatus(assignment.id, "fetching")
        self._since = asyncio.get_running_loop().time()
        self._slot: Slot | None = None
        self._log_sent = ""
        self._fractions: deque[tuple[float, float]] = deque()

    @property
    def in_slot(self) -> bool:
        return self._status.state == "running"

    def status(self) -> AttemptStatus:
        """For a heartbeat. The end of the log is included only if it has changed since the last one."""
        # While its report waits for the master, an attempt must not look like a straggler.
        fraction = 1.0 if self.reporting else self._status.fraction
        seconds = asyncio.get_running_loop().time() - self._since
        rate = self._recent_rate(seconds, fraction) if self.in_slot and not self.reporting else None
        status = replace(self._status, fraction=fraction, seconds=seconds, recent_rate=rate)
        return self._with_news_of(self._slot, status) if self._slot else status

    def _with_news_of(self, slot: Slot, status: AttemptStatus) -> AttemptStatus:
        stderr = slot.stderr.text()
        log = (slot.stdout.text() + stderr)[-_LIVE_LOG_CHARACTERS:]
        new_log, self._log_sent = "" if log == self._log_sent else log, log
        # Remembered, since the master still has this log when the slot has been given back.
        self._status = replace(self._status, stdout_length=max(0, len(log) - len(stderr)))
        return replace(
            status,
            log=new_log,
            stdout_length=self._status.stdout_length,
            path=slot.observed.path,
            quiet_seconds=slot.quiet_seconds,
            stack=slot.observed.stack if slot.quiet_seconds else "",
            profile=slot.observed.profile,
        )

    def _recent_rate(self, seconds: float, fraction: float) -> float | None:
        """The fraction done a second, over the last few seconds. None until the attempt has run that long."""
        self._fractions.append((seconds, fraction))
        while len(self._fractions) > 1 and seconds - self._fractions[1][0] >= _RECENT_SECONDS:
            self._fractions.popleft()
        then, before = self._fractions[0]
        return max(0.0, fraction - before) / (seconds - then) if seconds - then >= _RECENT_SECONDS else None

    async def run(self, pool: SlotPool, peers: Peers) -> Outcome:
        try:
            return await self._run(pool, peers)
        except StillInstalling:
            return Outcome("withdrawn", "Its worker is installing the job's packages")
        except Exception as group:
            error = first_cause(group)
            if isinstance(error, Gone):
                raise error from None
            if isinstance(error, AsyncmrError | OSError):
                return Outcome("machine", str(error))
            return Outcome("bug", "".join(traceback.format_exception(error)))
        finally:
            self._slot = None
            # Delete the fetched input, and any sorted runs that a killed slot has left.
            if self.assignment.spec.fetches:
                await asyncio.shield(
                    asyncio.to_thread(_remove, f"{self.job.folder}/attempt-{self.assignment.id}-")
                )

    async def _run(self, pool: SlotPool, peers: Peers) -> Outcome:
        assignment, job = self.assignment, self.job
        if assignment.spec.fetches:
            job.follow_locations()
        brief = await job.brief()
        environment = await job.installation.environment() if job.installation else None
        fetcher = Fetcher(peers, assignment, job.locations, job.shuffle_files)
        inputs, input_digest = await self._gather_inputs(fetcher)
        segments = [segment for given in inputs for segment in given.segments]
        self._enter(AttemptStatus(assignment.id, "queued", input_bytes=sum(each.length for each in segments)))
        if self._status.input_bytes > _READ_AHEAD_BYTES:
            await asyncio.to_thread(read_ahead, segments)
        if assignment.spec.shuffles:
            with writing_scratch(job.folder):
                os.makedirs(f"{job.folder}/{stage_folder(assignment.stage)}", exist_ok=True)
        async with pool.slot(job.code_dir, job.id, assignment.spec, environment) as (self._slot, numbers):
            self._enter(replace(self._status, state="running", slot=numbers[0], more_slots=numbers[1:]))
            prefix = f"{stage_folder(assignment.stage)}/{self._slot.prefix}"
            run = RunAttempt(
                assignment,
                brief.settings,
                brief.output,
                job.folder,
                prefix,
                code_dir=job.code_dir,
                work_dir=job.code_dir if brief.code.includes else "",
                inputs=inputs,
                gpus=self._slot.purpose.gpus,
                served=brief.served,
            )
            finished = await self._slot.run(run, self._advance)
        outcome, self._slot = finished.outcome, None
        seconds = outcome.seconds or asyncio.get_running_loop().time() - self._since
        outcome = replace(
            outcome,
            slot=numbers[0],
            more_slots=numbers[1:],
            seconds=seconds,
            error=outcome.error.replace(f"{job.code_dir}/", ""),
        )
        if outcome.files and not is_url(brief.output):
            outcome = await self._synced(brief, outcome)
        if assignment.spec.shuffles and outcome.verdict == "done":
            job.shuffle_files.add(
                assignment.stage, assignment.id, prefix, finished.spilled, outcome.shuffle_bytes
            )
        fetching = {"fetching": fetcher.seconds} if assignment.spec.fetches else {}
        return replace(
            outcome, input_digest=input_digest, activity_seconds=outcome.activity_seconds | fetching
        )

    async def _gather_inputs(self, fetcher: Fetcher) -> tuple[tuple[EdgeInput, ...], int]:
        """The input from each earlier stage, and a digest by which the master can tell if it is outdated."""
        assignment, inputs, digests = self.assignment, [], []
        fetched = await fetcher.gather() if assignment.spec.fetches else {}
        for place, edge in enumerate(assignment.spec.edges):
            if edge.kind == "summary":
                found = await self.job.summaries(edge.source, assignment.source_digests[place])
                given, digest = EdgeInput(summaries=found.summaries), found.digest
            else:
                given, digest = EdgeInput(fetched[place][0]), fetched[place][1]
            inputs.append(given)
            digests.append((place, digest))
        return tuple(inputs), sum_of_digests(digests)

    async def _synced(self, brief: JobBrief, outcome: Outcome) -> Outcome:
        """Flush the attempt's output files to disk. Its slot is already free for the next attempt."""
        limit, clock = brief.settings.task_timeout_seconds, asyncio.get_running_loop().time
        started = clock()
        try:
            async with asyncio.timeout(limit):
                with local_paths_in(disk_of(brief.served)):
                    await asyncio.to_thread(make_durable, brief.output, self.job.id, outcome.files)
        except TimeoutError:
            raise MachineError(
                f"cannot write {brief.output}: its disk took over {limit:g} s, see --task-timeout"
            ) from None
        waited, times = clock() - started, outcome.activity_seconds
        times = times | {"writing": times.get("writing", 0.0) + waited}
        return replace(outcome, seconds=outcome.seconds + waited, activity_seconds=times)

    def _enter(self, status: AttemptStatus) -> None:
        self._status, self._since = status, asyncio.get_running_loop().time()

    def _advance(self, advance: Advance) -> None:
        self._status = replace(self._status, fraction=advance.fraction, counters=advance.counters)


def _remove(prefix: str) -> None:
    for path in glob(f"{escape(prefix)}*"):
        with suppress(OSError):
            os.unlink(path)
