"""A model of one worker's membership, which speaks the real protocol and runs no code."""

from dataclasses import dataclass, field

from asyncmr.wire.attempts import Assignment, AttemptStatus, Outcome
from asyncmr.wire.workers import LOCATION, Complaint, Heartbeat, Join, Report
from tests.simulation.master import TIMEOUT_SECONDS
from tests.simulation.network import RETRY_SECONDS, Call, Process

_HEARTBEAT_SECONDS = TIMEOUT_SECONDS / 3


@dataclass(slots=True)
class Held:
    order: Assignment
    since: float
    stage: str = "fetching"
    reporting: bool = False
    fetch_due: bool = False
    have: dict = field(default_factory=dict)  # By map: its attempt, its digest, and whether it is damaged.


@dataclass(slots=True)
class JobHere:
    outputs: dict = field(default_factory=dict)  # By attempt: whether it is damaged.
    where: dict = field(default_factory=dict)
    holders: list = field(default_factory=list)
    following: bool = False


class Worker(Process):
    def __init__(self, world, machine, slots):
        super().__init__(world.clock)
        self._world, self.machine, self.slots = world, machine, slots
        self.id = f"w{len(world.workers)}"
        world.workers[self.id] = self
        self.slowness, self.blocked, self.broken, self.draining = 1.0, False, False, False
        self.held, self.jobs = {}, {}
        self._seen = self._busy = 0
        join = Join(self.id, self.id, f"http://{machine}", slots, "3", hosts=(machine,))
        # The routes refuse a join unless this very worker answers at the address.
        self._call(lambda master: self.alive and master.decide("join", join), self._joined)

    def given_up(self):
        self.alive = False
        if not self.draining:
            Worker(self._world, self.machine, self.slots)

    def drain(self):
        self.draining = True
        for held in list(self.held.values()):
            if held.stage != "running" and not held.reporting:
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
            AttemptStatus(each, held.stage, float(held.reporting), now - held.since)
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
        for order in orders.new:
            if order.id > seen:
                held = self.held[order.id] = Held(order, self.clock.now)
                if order.phase == "reduce":
                    self._follow_locations(order.job)
                    self._fetch_soon(held, 0.0)
                else:
                    self._enter(held, "queued")
        self._take_turns()

    def drop(self, attempt):
        held = self.held.pop(attempt, None)
        if held and held.stage == "running" and not held.reporting:
            self._busy -= 1
            self.later(0, self._take_turns)

    def _follow_locations(self, job_id):
        here = self.jobs[job_id]

        def ask(cursor):
            self._call(lambda master: master.locations(job_id, cursor), hear)

        def hear(piece):
            if piece is None:
                return
            if piece.first:
                here.where, here.holders = {}, []
            here.holders += piece.holders
            for number, attempt, digest, holder in LOCATION.iter_unpack(piece.entries):
                here.where.pop(number, None)
                if attempt:
                    here.where[number] = attempt, digest, here.holders[holder][0]
            for held in self.held.values():
                if held.order.job == job_id:
                    self._fetch_soon(held, 0.0)
            ask(piece.cursor)

        if not here.following:
            here.following = True
            ask(0)

    def _fetch_soon(self, held, seconds):
        if held.stage == "fetching" and not held.fetch_due:
            held.fetch_due = True
            self.later(seconds + self._world.random.random() * 0.2 * self.slowness, self._fetch, held)

    def _fetch(self, held):
        order, held.fetch_due = held.order, False
        if order.id not in self.held or held.reporting:
            return
        complete = True
        for number, (attempt, digest, holder_id) in self.jobs[order.job].where.items():
            if number in held.have and held.have[number][1] == digest:
                continue
            holder = self._world.workers[holder_id]
            outputs = holder.jobs[order.job].outputs if order.job in holder.jobs else {}
            silent = not holder.alive or holder.resumes_at > self.clock.now
            unreachable = silent or (holder.blocked and holder is not self)
            if not unreachable and attempt in outputs:
                held.have[number] = attempt, digest, outputs[attempt]
                continue
            complete = False
            self._tell("complain", Complaint(self.id, self._seen, order.job, (attempt,), "", unreachable))
        if not complete:
            self._fetch_soon(held, 2 * RETRY_SECONDS)
        elif len(held.have) == len(self._world.jobs[order.job].spec.maps):
            self._enter(held, "queued")
            self._take_turns()

    def _enter(self, held, stage):
        held.stage, held.since = stage, self.clock.now

    def _take_turns(self):
        for held in self.held.values():
            if self._busy < self.slots and held.stage == "queued" and not held.reporting:
                self._busy += 1
                self._enter(held, "running")
                self.later((0.2 + self._world.random.random() * 0.6) * self.slowness, self._finish, held)

    def _finish(self, held):
        order = held.order
        if order.id not in self.held:
            return
        self._busy -= 1
        if damaged := tuple(attempt for attempt, _, is_damaged in held.have.values() if is_damaged):
            outcome = Outcome("damaged", "bad checksum", damaged_maps=damaged)
        elif self.broken:
            outcome = Outcome("machine", "cannot write")
        else:
            inputs = {number: digest for number, (_, digest, _) in held.have.items()}
            outcome = self._world.jobs[order.job].run(order, inputs)
        if order.phase == "map" and outcome.verdict == "done":
            self.jobs[order.job].outputs[order.id] = False
        self._report(held, outcome)
        self._take_turns()

    def _report(self, held, outcome):
        def acknowledged(orders):
            self.held.pop(held.order.id, None)
            self._follow(orders)

        held.reporting = True
        self._tell("report", Report(self.id, self._seen, held.order.id, outcome), acknowledged)
