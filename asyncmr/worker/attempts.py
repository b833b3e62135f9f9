"""Takes one assignment to its outcome: the job's code, a reducer's input, then a slot."""

import asyncio
import os
import traceback
from collections import deque
from contextlib import suppress
from glob import escape, glob

from msgspec.structs import replace

from asyncmr.errors import AsyncmrError, MachineError, first_cause
from asyncmr.output.staging import make_durable
from asyncmr.storage import is_url
from asyncmr.wire.attempts import Assignment, AttemptStatus, Outcome
from asyncmr.wire.execution import RunAttempt, Segment, part_digits
from asyncmr.wire.http.calling import Gone, MasterLink
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.slot import Advance
from asyncmr.wire.workers import JobBrief
from asyncmr.worker.fetcher import Fetcher, Peers
from asyncmr.worker.job_store import MapOutputs, code_name, read_ahead, unpack_job
from asyncmr.worker.locations import LocationFollower
from asyncmr.worker.pool import SlotPool
from asyncmr.worker.slot import Slot

_LIVE_LOG_CHARACTERS = 4000
_READ_AHEAD_BYTES = 8 * 2**20
_RECENT_SECONDS = 2.0


class JobHere:
    """A job as one worker knows it. Its brief is fetched, and its log followed, only once needed."""

    def __init__(self, job: str, scratch: str, link: MasterLink, tasks: asyncio.TaskGroup) -> None:
        self.id, self.folder = job, f"{scratch}/job-{job}"
        self.outputs = MapOutputs(self.folder)
        self.locations = LocationFollower(link, job)
        self.code_dir = ""
        self._scratch, self._link, self._tasks = scratch, link, tasks
        self._brief: JobBrief | None = None
        self._briefing = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None

    async def brief(self, order: Assignment) -> JobBrief:
        async with self._briefing:
            if self._brief is None or (order.phase == "map" and self._brief.boundaries is None):
                brief = await self._link.call(f"/v1/jobs/{self.id}/brief", answer=JobBrief)
                if brief.code.python != PYTHON_VERSION:
                    raise MachineError(
                        f"it runs Python {PYTHON_VERSION}, and the job came from {brief.code.python}: "
                        f"send it from Python {PYTHON_VERSION}, or run the cluster on {brief.code.python}"
                    )
                self.code_dir = f"{self._scratch}/{code_name(brief)}"
                unpack_job(self.folder, self.code_dir, brief.code)
                self._brief = replace(brief, code=replace(brief.code, program=b"", files={}))
            return self._brief

    def follow_locations(self) -> None:
        self._following = self._following or self._tasks.create_task(self.locations.follow())

    def stop(self) -> None:
        if self._following:
            self._following.cancel()


class HeldAttempt:
    def __init__(self, order: Assignment, job: JobHere) -> None:
        self.order, self.job = order, job
        self.reporting = False
        self._progress = AttemptStatus(order.id, "fetching")
        self._since = asyncio.get_running_loop().time()
        self._slot: Slot | None = None
        self._log_sent = ""
        self._fractions: deque[tuple[float, float]] = deque()

    @property
    def in_slot(self) -> bool:
        return self._progress.stage == "running"

    def progress(self) -> AttemptStatus:
        slot = self._slot
        log = (slot.stdout.text() + slot.stderr.text())[-_LIVE_LOG_CHARACTERS:] if slot else ""
        fresh, self._log_sent = log != self._log_sent, log
        # While its report waits for the master, an attempt must not look like a straggler.
        fraction = 1.0 if self.reporting else self._progress.fraction
        seconds = asyncio.get_running_loop().time() - self._since
        rate = self._recent_rate(seconds, fraction) if self.in_slot and not self.reporting else None
        return replace(self._progress, fraction=fraction, seconds=seconds, log=log * fresh, recent_rate=rate)

    def _recent_rate(self, seconds: float, fraction: float) -> float | None:
        """Since the latest heartbeat that is long enough ago."""
        self._fractions.append((seconds, fraction))
        while len(self._fractions) > 1 and seconds - self._fractions[1][0] >= _RECENT_SECONDS:
            self._fractions.popleft()
        then, before = self._fractions[0]
        return max(0.0, fraction - before) / (seconds - then) if seconds - then >= _RECENT_SECONDS else None

    async def run(self, pool: SlotPool, peers: Peers) -> Outcome:
        try:
            return await self._run(pool, peers)
        except Exception as group:
            error = first_cause(group)
            if isinstance(error, Gone):
                raise error from None
            if isinstance(error, AsyncmrError | OSError):
                return Outcome("machine", str(error))
            return Outcome("bug", "".join(traceback.format_exception(error)))
        finally:
            self._slot = None
            # Fetched input, and the sorted runs of a slot that was killed.
            if self.order.phase == "reduce":
                await asyncio.shield(
                    asyncio.to_thread(_remove, f"{self.job.folder}/attempt-{self.order.id}-")
                )

    async def _run(self, pool: SlotPool, peers: Peers) -> Outcome:
        order, job = self.order, self.job
        if order.phase == "reduce":
            job.follow_locations()
        brief = await job.brief(order)
        inputs: tuple[Segment, ...] = ()
        if order.phase == "reduce":
            fetcher = Fetcher(peers, order, brief.maps, job.locations, job.outputs)
            inputs, digest = await fetcher.gather()
        self._enter(AttemptStatus(order.id, "queued", input_bytes=sum(segment.length for segment in inputs)))
        if self._progress.input_bytes > _READ_AHEAD_BYTES:
            await asyncio.to_thread(read_ahead, inputs)
        async with pool.slot(job.code_dir, job.id) as (self._slot, lane):
            self._enter(replace(self._progress, stage="running", slot=lane))
            prefix = self._slot.prefix
            run = RunAttempt(
                order,
                brief.settings,
                brief.reducers,
                brief.output,
                job.folder,
                prefix,
                code_dir=job.code_dir,
                work_dir=job.code_dir if brief.code.includes else "",
                boundaries=brief.boundaries or b"",
                inputs=inputs,
                part_digits=part_digits(brief.maps, brief.reducers),
            )
            finished = await self._slot.run(run, self._advance)
        outcome, self._slot = finished.outcome, None
        seconds = outcome.seconds or asyncio.get_running_loop().time() - self._since
        outcome = replace(
            outcome, slot=lane, seconds=seconds, error=outcome.error.replace(f"{job.code_dir}/", "")
        )
        if outcome.files and not is_url(brief.output):
            outcome = await self._synced(brief, outcome)
        if order.phase == "reduce":
            return replace(
                outcome, digest=digest, stage_seconds=outcome.stage_seconds | {"fetching": fetcher.seconds}
            )
        if order.phase == "map" and brief.reducers and outcome.verdict == "done":
            job.outputs.add(order.id, prefix, finished.spilled, outcome.output_bytes)
        return outcome

    async def _synced(self, brief: JobBrief, outcome: Outcome) -> Outcome:
        """Wait for the disk, while the slot is free for the next attempt."""
        limit, clock = brief.settings.task_timeout_seconds, asyncio.get_running_loop().time
        started = clock()
        try:
            async with asyncio.timeout(limit):
                await asyncio.to_thread(make_durable, brief.output, self.job.id, outcome.files)
        except TimeoutError:
            raise MachineError(
                f"cannot write {brief.output}: its disk took over {limit:g} s, see --task-timeout"
            ) from None
        waited, stages = clock() - started, outcome.stage_seconds
        stages = stages | {"writing": stages.get("writing", 0.0) + waited}
        return replace(outcome, seconds=outcome.seconds + waited, stage_seconds=stages)

    def _enter(self, progress: AttemptStatus) -> None:
        self._progress, self._since = progress, asyncio.get_running_loop().time()

    def _advance(self, advance: Advance) -> None:
        self._progress = replace(self._progress, fraction=advance.fraction, counters=advance.counters)


def _remove(prefix: str) -> None:
    for path in glob(f"{escape(prefix)}*"):
        with suppress(OSError):
            os.unlink(path)
