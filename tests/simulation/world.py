"""One seed's cluster, jobs and faults. Once the faults stop, every job has to end."""

from collections import Counter
from random import Random

from tests.simulation.jobs import Job
from tests.simulation.master import TIMEOUT_SECONDS, Master
from tests.simulation.network import Call, Clock, Network, Process
from tests.simulation.worker import Worker

_RECOVERY_SECONDS = 600


class World:
    """In a `healthy` world only the master has trouble, so no work may be lost or done twice."""

    def __init__(self, seed, trace=None):
        self.random, self.trace = (random := Random(seed)), trace
        self.clock, self.fired, self.workers = Clock(), Counter(), {}
        self.healthy = random.random() < 0.06
        self.has_wide_tasks = not self.healthy and random.random() < 0.15
        self.has_cache = not self.healthy and seed % 4 == 0
        self._is_calm = False
        self.master = Master(self)
        self.network = Network(self.clock, random, self.master, self.fired)
        self._client = Process(self.clock)
        self._mishap = 0.0 if self.healthy else random.choice([0, 0.02, 0.1])
        self.network.trouble = 0.0 if self.healthy else random.choice([0, 0, 0.03, 0.15])
        self._loss_after_release = 0.0 if self.healthy else random.choice([0, 0.5, 1])
        self.jobs = {name: Job(name, self) for name in ["a", "b"][: random.choice([1, 1, 1, 2])]}

    def run(self):
        """Returns how often each fault fired; raises if a promise is broken."""
        random, clock = self.random, self.clock
        self.master.start()
        for machine in range(random.choice([1, 2, 2, 3, 3, 4])):
            Worker(self, f"m{machine}", random.choice([1, 2, 3] if self.has_wide_tasks else [1, 1, 2]))
        for place, job in enumerate(self.jobs.values()):
            clock.after(place * random.random(), self.ask, "submit", job.spec)
        calm_at = random.choice([2, 4, 4, 6, 12])
        for _ in range(random.randint(1, 2 + calm_at)):
            fault = random.choice(_MASTER_FAULTS if self.healthy else _FAULTS)
            clock.after(random.random() * calm_at, self._inflict, fault)
        clock.after(calm_at, self._calm_down)
        try:
            while len(self.master.invariants.ended) < len(self.jobs):
                assert clock.now < calm_at + _RECOVERY_SECONDS, (
                    "a job does not end although faults have stopped"
                )
                clock.step()
        finally:
            self.master.journal.close()
        return self.fired

    def strikes(self, mishap):
        if struck := self.random.random() < self._mishap:
            self.fired[mishap] += 1
        return struck

    def stage_released(self):
        """A loss just now takes recovery furthest back, and by chance alone it would be rare."""
        if self.random.random() < self._loss_after_release:
            self.clock.after(self.random.random() / 4, self._inflict, self.random.choice(_LOSSES))

    def note(self, *words):
        if self.trace is not None:
            self.trace(f"{self.clock.now:8.3f} " + " ".join(map(str, words)))

    def ask(self, event, *arguments):
        self.network.send(Call(self._client, lambda master: master.decide(event, *arguments), lambda _: None))

    def _living(self):
        return [worker for worker in self.workers.values() if worker.alive]

    def _inflict(self, fault):
        if not self._is_calm and (living := self._living()):
            worker = self.random.choice(living)
            self.note("FAULT", fault.__name__, worker.id)
            self.fired[fault.__name__] += 1
            fault(self, worker)

    def _calm_down(self):
        """Slow workers stay slow, and one broken or blocked worker may stay so beside a sound one."""
        self.note("CALM")
        self._is_calm, self._mishap, self.network.trouble = True, 0.0, 0.0
        staying = [worker for worker in self._living() if not worker.draining]
        for worker in self._living():
            if worker not in staying[1:2]:
                worker.blocked = worker.broken = False
        if self.has_wide_tasks:
            Worker(self, "large", 2)
        elif not staying:
            Worker(self, "spare", 1)


def kill_worker(world, worker):
    worker.alive = False
    if world.random.random() < 0.5:
        world.clock.after(0.1, world.ask, "died", worker.id)


def restart_worker(world, worker):
    worker.alive = False
    world.clock.after(world.random.random(), Worker, world, worker.machine, worker.slots)


def add_worker(world, worker):
    Worker(world, f"m{len(world.workers) + 3}", 1)


def pause_worker(world, worker):
    worker.resumes_at = world.clock.now + world.random.random() * 2 * TIMEOUT_SECONDS


def slow_worker(world, worker):
    worker.slowness = 15.0


def drain_worker(world, worker):
    worker.drain()


def block_port(world, worker):
    worker.blocked = True


def break_disk(world, worker):
    worker.broken = True


def damage_output(world, worker):
    for here in worker.jobs.values():
        for files in here.files.values():
            for file in files.values():
                file.damaged = True


def delete_output(world, worker):
    for here in worker.jobs.values():
        here.files.clear()


def forget_attempt(world, worker):
    for attempt in list(worker.held)[:1]:
        worker.drop(attempt)


def cancel_job(world, worker):
    job = world.random.choice(list(world.jobs.values()))
    if world.random.random() < 0.3:
        job.cancelled = True
        world.ask("cancel", job.spec.id, "on request")


def kill_master(world, worker):
    world.master.crash()


def kill_master_before_it_replies(world, worker):
    world.master.dies_after_next_write = True


def pause_master(world, worker):
    if world.master.scheduler:
        world.master.resumes_at = world.clock.now + world.random.random() * 3 * TIMEOUT_SECONDS


_MASTER_FAULTS = [kill_master, kill_master_before_it_replies, pause_master]
_LOSSES = [restart_worker, damage_output, delete_output]
_FAULTS = [
    *_MASTER_FAULTS,
    *[kill_worker, restart_worker] * 2,
    add_worker,
    pause_worker,
    slow_worker,
    drain_worker,
    block_port,
    break_disk,
    damage_output,
    delete_output,
    forget_attempt,
    cancel_job,
]
FAULT_NAMES = {fault.__name__ for fault in _FAULTS}
