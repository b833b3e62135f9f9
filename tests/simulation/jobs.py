"""Random jobs: what their attempts come to, and what the only right end of each is."""

from asyncmr.master.scheduler.verdicts import MAX_LOSSES
from msgspec.structs import replace

from asyncmr.wire.attempts import BadRecord, Outcome, StagedFile, TableSchema, add_digest
from asyncmr.wire.jobs import Settings
from asyncmr.wire.messages import unpack
from asyncmr.wire.stages import TaskInput
from asyncmr.wire.tables import Mending
from tests.master.specs import job_spec

_RECORDS = 4
# A passing fault strikes this record, once a task at most.
_INNOCENT = _RECORDS


class Job:
    def __init__(self, name, world):
        self._world, self._random = world, (random := world.random)
        maps, reducers = random.choice([0, 1, 2, 3, 3, 4, 6, 9]), random.choice([0, 1, 2, 3, 3, 5])
        if random.random() < 0.02:
            maps, reducers = 24, 9
        self._deterministic = random.random() < 0.5
        self._crashes = random.random() < 0.5
        tasks = [("map", n) for n in range(maps)] + [("reduce", n) for n in range(reducers)]
        has_bad = tasks and not world.healthy and random.random() < 0.25
        self._bad_counts = {random.choice(tasks): random.choice([1, 2]) for _ in range(2)} if has_bad else {}
        bad = sum(self._bad_counts.values())
        limit = random.choice([bad, bad, bad, bad + 2, max(0, bad - 1), 0])
        self.doomed, self.cancelled, self.commit_fails = limit < bad, False, False
        settings = Settings(skip_bad_records=limit, backups=random.random() < 0.9)
        hosts = [(f"m{random.randrange(3)}",) for _ in range(maps)] if random.random() < 0.2 else ()
        sample = TaskInput(b"", 1, "/in") if reducers and maps and random.random() < 0.15 else None
        self.spec = job_spec(name, maps, reducers, settings=settings, hosts=hosts, sample=sample)
        self.read = {}  # For each reduce attempt that has succeeded, the digest of each map that it read.
        self._tripped = set()
        self._schemas = random.choice(["", "", "a", "ab", "abc"])  # Those that a table's part may have.

    def run(self, order, inputs):
        """The outcome of an attempt. `inputs` has the digest of each map's output that a reducer read."""
        if order.phase == "sample":
            return Outcome("done", boundaries=b"sampled", seconds=0.5)
        if order.phase == "schema":
            return _of_schema(Outcome("done", seconds=0.5), max(unpack(order.splits, list[bytes])).decode())
        if order.phase == "mend":
            mending = unpack(order.splits, Mending)
            self._world.fired["mended part"] += 1
            return _of_schema(Outcome("done", files=mending.parts, seconds=0.5), mending.common.decode())
        digest = 0
        for number, each in inputs.items():
            digest = add_digest(digest, number, each)
        task = order.phase, order.number
        failing = [position for position in self._guilty(task, digest) if position not in order.skips]
        if task not in self._tripped and self._world.strikes("passing fault"):
            self._tripped.add(task)
            failing.append(_INNOCENT)
        if failing:
            return self._failure(order, [BadRecord(position, "", "") for position in failing], digest)
        if order.phase == "reduce":
            self.read[order.id] = inputs
        else:
            digest = order.number + 1 if self._deterministic else self._random.randrange(1, 4)
        is_last = order.phase == "reduce" or not self.spec.reducers
        outcome = Outcome(
            "done",
            bad_records=tuple(BadRecord(position, f"{task}", "") for position in order.skips),
            counters={order.phase: 1 << order.number},
            files=(StagedFile(str(order.id), f"part-{order.number}", 0, 0, ""),) * is_last,
            digest=digest,
            input_bytes=1,
            seconds=0.5,
        )
        return (
            _of_schema(outcome, self._random.choice(self._schemas)) if is_last and self._schemas else outcome
        )

    def close(self, job):
        """Judge a job that is about to commit or to clean up. Returns why the commit fails, if it does."""
        if job.state != "committing":
            assert self._may_end_as(job.closing.result, job.error), f"{job.id} had to succeed: {job.error}"
            return ""
        assert not self.doomed, f"{job.id} succeeded with more bad records than allowed"
        maps, reducers = len(self.spec.maps), self.spec.reducers
        assert [file.name for file in job.files()] == [f"part-{n}" for n in range(reducers or maps)]
        widest = max((task.winner.outcome.schema for task in job.last_phase.tasks), default="")
        assert all(file.schema == widest for file in job.files()), "the parts' schemas differ"
        counters = job.final_counters()
        assert (counters.get("map", 0), counters.get("reduce", 0)) == (2**maps - 1, 2**reducers - 1)
        made = {task.number: task.winner.outcome.digest for task in job.maps.tasks}
        assert all(self.read[int(file.staged)] == made for file in job.files() if reducers), "mixed input"
        guilty = [
            (f"{task}", position)
            for task in self._bad_counts
            for position in self._guilty(task, job.maps_digest if task[0] == "reduce" else 0)
        ]
        assert sorted((bad.place, bad.position) for bad in job.skipped_records()) == sorted(guilty), (
            "it skipped an innocent record"
        )
        self.commit_fails = self.commit_fails or self._world.strikes("failed commit")
        return "the disk is full" * self.commit_fails

    def _may_end_as(self, result, error):
        if result == "cancelled":
            return self.cancelled
        if f"failed {MAX_LOSSES} times" in error or "cannot write" in error:
            return self._world.master.invariants.had_only_unsound_workers
        return (
            self.doomed or self.commit_fails or ("kept starting again" in error and not self._deterministic)
        )

    def _guilty(self, task, digest):
        """A reducer's bad keys are at other positions when its input is another."""
        return sorted((digest + step) % _RECORDS for step in range(self._bad_counts.get(task, 0)))

    def _failure(self, order, records, digest):
        if self._crashes:
            is_noted = any(start <= records[0].position < end for start, end in order.crashed_in)
            culprit = records[0] if is_noted else BadRecord(0, "", "", among=_INNOCENT + 1)
            return Outcome("crash", "died", culprit, digest=digest)
        if self.spec.settings.skip_bad_records:
            return Outcome("bad-records", bad_records=tuple(records), digest=digest)
        return Outcome("user", "raised", records[0], digest=digest)


def _of_schema(outcome, schema):
    """Schemas are letters here, and a later one holds the values of an earlier one."""
    files = tuple(replace(file, schema=schema) for file in outcome.files)
    return replace(outcome, files=files, table=TableSchema(), schema=schema, evidence=schema.encode())
