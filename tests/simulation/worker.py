"""A model of one worker's membership, which speaks the real protocol and runs no code."""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass

from msgspec.structs import replace

from asyncmr.wire.attempts import Assignment, AttemptStatus, Outcome, sum_of_digests
from asyncmr.wire.workers import LOCATION, Complaint, Heartbeat, Join, Report, Summaries
from tests.simulation.master import TIMEOUT_SECONDS
from tests.simulation.network import RETRY_SECONDS, Call, Process

_HEARTBEAT_SECONDS = TIMEOUT_SECONDS / 3


@dataclass(slots=True)
class ShuffleFile:
    """What an attempt made, which is its own digest. An attempt on the same worker reads it in place."""

    attempt: int
    digest: int
    damaged: bool = False
    deleted: bool = False


@dataclass(slots=True)
class Held:
    """`have` has an entry for each edge: the `Summaries`, or a `ShuffleFile` by the number of its task."""

    order: Assignment
    since: float
    have: list
    state: str = "fetching"
    reporting: bool = False
    fetch_due: bool = False
    has_files: bool = False

    def input(self):
        """What came over each edge, the digest of it all, and the files among it."""
        read, digests, files = [], [], []
        for have in self.have:
            if type(have) is Summaries:
                read.append(tuple(map(int.from_bytes, have.summaries)))
                digests.append(have.digest)
            else:
                files += have.values()
                read.append(tuple(have[number].digest for number in range(len(have))))
                digests.append(sum_of_digests(enumerate(read[-1])))
        return tuple(read), sum_of_digests(enumerate(digests)), files


class JobHere:
    def __init__(self):
        self.files = defaultdict(dict)  # By stage, then attempt.
        self.where = defaultdict(dict)  # By stage, then task.
        self.summaries, self.holders = {}, []
        self.stages_kept, self.following = (), False

    def keep_only(self, stages):
        for stage in self.stages_kept:
            if stage not in stages:
                for file in self.files.pop(stage, {}).values():
                    file.deleted = True
        self.stages_kept = stages


class Worker(Process):
    def __init__(self, world, machine, slots):
        super().__init__(world.clock)
        self._world, self.machine, self.slots = world, machine, slots
        self.id = f"w{len(world.workers)}"
        world.workers[self.id] = self
        self.slowness, self.blocked, self.broken, self.draining = 1.0, False, False, False
        self.held, self.jobs = {}, {}
        self._seen, self._free_slots, self._free_gpus = 0, slots, slots // 2
        join = Join(self.id, self.id, f"http://{machine}", slots, "3", hosts=(machine,), gpus=slots // 2)
        # The routes refuse a join unless this very worker answers at the address.
        self._call(lambda master: self.alive and master.decide("join", join), self._joined)

    def given_up(self):
        self.alive = False
        if not self.draining:
            Worker(self._world, self.machine, self.slots)

    def drain(self):
        self.draining = True
        for held in list(self.held.values()):
            if held.state != "running" and not held.reporting:
                self._report(held, Outcome("withdrawn"))

    def _call(self, ask, hear, once=False):
        self._world.network.send(Call(self, ask, hear, once))

    def _tell(self, event, message, hear=None, once=False):
        self._call(lambda master: master.event(event, message), hear or self._follow, once)

    def _joined(self, _):
        self._lease()
        self.later(_HEARTBEAT_SECONDS, self._beat)

    def _lease(self, orders=None):
        if orders:
            self._follow(orders)
        seen, waiting = self._seen, []
        self._call(lambda master: master.lease(self.id, seen, waiting), self._lease)

    def _beat(self):
        now = self.clock.now
        held = tuple(
            AttemptStatus(each, held.state, float(held.reporting), now - held.since)
            for each, held in self.held.items()
        )
        beat = Heartbeat(self.id, self._seen, held, self.draining)
        self._tell("heartbeat", beat, self._leave_if_idle if self.draining else None, once=True)
        self.later(_HEARTBEAT_SECONDS, self._beat)

    def _leave_if_idle(self, orders):
        self._follow(orders)
        if not self.held and not orders.serving:
            self._call(lambda master: master.decide("leave", self.id), lambda _: self.given_up())

    def _follow(self, orders):
        if orders.version <= self._seen:
            return
        seen, self._seen = self._seen, orders.version
        for attempt in [attempt for attempt in self.held if attempt not in orders.attempts]:
            self.drop(attempt)
        self.jobs = {job: self.jobs.get(job) or JobHere() for job in orders.jobs}
        for job, stages in orders.jobs.items():
            self.jobs[job].keep_only(stages)
        for order in orders.new:
            if order.id > seen:
                held = self.held[order.id] = Held(order, self.clock.now, [{} for _ in order.spec.edges])
                if order.spec.fetches:
                    self._follow_locations(order.job)
                    self._fetch_soon(held, 0.0)
                else:
                    held.has_files = True
                    self.later(0, self._fetch_summaries, held)
        self._take_turns()

    def drop(self, attempt):
        held = self.held.pop(attempt, None)
        if held and held.state == "running" and not held.reporting:
            self._occupy(held.order.spec, -1)
            self.later(0, self._take_turns)

    def _follow_locations(self, job_id):
        here = self.jobs[job_id]

        def ask(cursor):
            self._call(lambda master: master.locations(job_id, cursor), hear)

        def hear(piece):
            if piece is None:
                return
            if piece.first:
                here.where, here.holders = defaultdict(dict), []
            here.holders += piece.holders
            for stage, number, attempt, digest, holder in LOCATION.iter_unpack(piece.entries):
                here.where[stage].pop(number, None)
                if attempt:
                    here.where[stage][number] = attempt, digest, here.holders[holder][0]
            for held in self.held.values():
                if held.order.job == job_id:
                    self._fetch_soon(held, 0.0)
            ask(piece.cursor)

        if not here.following:
            here.following = True
            ask(0)

    def _fetch_soon(self, held, seconds):
        if not held.has_files and not held.fetch_due:
            held.fetch_due = True
            self.later(seconds + self._world.random.random() * 0.2 * self.slowness, self._fetch, held)

    def _fetch(self, held):
        """As in the real fetcher, what has been fetched is kept until the log names another digest."""
        order, held.fetch_due = held.order, False
        if order.id not in self.held or held.reporting or held.has_files:
            return
        failed, lacking = False, 0
        for edge, have in zip(order.spec.edges, held.have, strict=True):
            if edge.kind == "summary":
                continue
            for number, (attempt, digest, holder) in self.jobs[order.job].where[edge.source].items():
                if number in have and have[number].digest == digest:
                    continue
                if file := self._download(order.job, edge.source, attempt, self._world.workers[holder]):
                    have[number] = file
                else:
                    failed = True
            lacking += edge.tasks - len(have)
        if failed:
            self._fetch_soon(held, 2 * RETRY_SECONDS)
        elif not lacking:
            held.has_files = True
            self._fetch_summaries(held)

    def _download(self, job, stage, attempt, holder):
        silent = not holder.alive or holder.resumes_at > self.clock.now
        unreachable = silent or (holder.blocked and holder is not self)
        file = holder.jobs[job].files[stage].get(attempt) if job in holder.jobs else None
        if file and not unreachable:
            return file if holder is self else copy(file)
        self._tell("complain", Complaint(self.id, self._seen, job, (attempt,), "", unreachable))
        return None

    def _fetch_summaries(self, held, place=0):
        """Those of the edges from `place` on. Then the attempt waits for a slot."""
        order = held.order
        if order.id not in self.held or held.reporting:
            return
        if place == len(order.spec.edges):
            self._enter(held, "queued")
            self._take_turns()
            return
        edge, known = order.spec.edges[place], self.jobs[order.job].summaries

        def hear(found):
            if found:
                held.have[place] = known[edge.source] = found
                self._fetch_summaries(held, place + 1)

        if edge.kind != "summary":
            self._fetch_summaries(held, place + 1)
        elif edge.source in known and known[edge.source].digest == order.source_digests[place]:
            hear(known[edge.source])
        else:
            self._call(lambda master: master.summaries(order.job, edge.source), hear)

    def _enter(self, held, state):
        held.state, held.since = state, self.clock.now

    def _take_turns(self):
        for held in self.held.values():
            spec = held.order.spec
            if held.state == "queued" and not held.reporting and spec.fits(self._free_slots, self._free_gpus):
                self._occupy(spec)
                self._enter(held, "running")
                self.later((0.2 + self._world.random.random() * 0.6) * self.slowness, self._finish, held)

    def _occupy(self, spec, sign=1):
        self._free_slots -= sign * spec.cpus
        self._free_gpus -= sign * spec.gpus

    def _finish(self, held):
        order = held.order
        if order.id not in self.held:
            return
        self._occupy(order.spec, -1)
        job, (read, digest, files) = self._world.jobs[order.job], held.input()
        assert not any(file.deleted for file in files), "a file went while an attempt read it"
        if damaged := tuple(file.attempt for file in files if file.damaged):
            outcome = Outcome("damaged", "bad checksum", damaged_sources=damaged)
        elif self.broken:
            outcome = Outcome("machine", "cannot write")
        else:
            outcome = replace(job.run(order, read), input_digest=digest)
        if order.spec.shuffles and outcome.verdict == "done":
            self.jobs[order.job].files[order.stage][order.id] = ShuffleFile(order.id, outcome.digest)
        self._report(held, outcome)
        self._take_turns()

    def _report(self, held, outcome):
        def acknowledged(orders):
            self.held.pop(held.order.id, None)
            self._follow(orders)

        held.reporting = True
        self._tell("report", Report(self.id, self._seen, held.order.id, outcome), acknowledged)
