"""Random jobs: what their attempts come to, and what the only right end of each is.

What an attempt makes is one number, a hash of all that it read. A stage that is not deterministic hashes in
a little chance, so that a task which runs again may give a new number, or an earlier one.
"""

from collections import Counter

from msgspec.structs import replace

from asyncmr.master.scheduler.finishing import files_to_commit
from asyncmr.master.scheduler.retries import MAX_LOSSES
from asyncmr.wire.attempts import BadRecord, Outcome, StagedFile, TableSchema, Written
from asyncmr.wire.jobs import Settings
from asyncmr.wire.messages import unpack
from asyncmr.wire.stages import LOOKUP, MEND, SCHEMA, TaskInput
from asyncmr.wire.tables import FindSchema, Mending
from tests.master.specs import graph_spec
from tests.simulation.cache import Cache, execution_of
from tests.simulation.graphs import random_stages

_RECORDS = 4
# A passing fault strikes this record, once a task at most.
_INNOCENT = _RECORDS
_PARTS_PER_STAGE = 100


class Job:
    def __init__(self, name, world):
        self._world, self._random = world, (random := world.random)
        shape, stages = random_stages(random, world.has_wide_tasks)
        world.fired[f"shape {shape}"] += 1
        self._has_dependents = {edge.source for stage in stages for edge in stage.edges}
        chance = random.choice([0, 0.3, 1])
        self._erratic = {number for number in range(len(stages)) if random.random() < chance}
        self._crashes = random.random() < 0.5
        counted = [number for number, stage in enumerate(stages) if stage.counted]
        tasks = [(stage, number) for stage in counted for number in range(stages[stage].tasks)]
        has_bad = tasks and not world.healthy and random.random() < 0.25
        self._bad_counts = {random.choice(tasks): random.choice([1, 2]) for _ in range(2)} if has_bad else {}
        bad = sum(self._bad_counts.values())
        limit = random.choice([bad, bad, bad, bad + 2, max(0, bad - 1), 0])
        self.doomed, self.cancelled, self.commit_fails = limit < bad, False, False
        outputs = random.choice([[""], [""], ["x", "y"], ["x", "y", "z"]])
        # For each output, the schemas that its parts may have. One with none is not a table.
        self._schemas = [random.choice(["", "", "", "a", "ab", "abc"]) for _ in outputs]
        self._outputs_of = {
            stage: random.sample(range(len(outputs)), random.choice([1, 1, len(outputs)]))
            for stage in counted
            if stage not in self._has_dependents or random.random() < 0.3
        }
        self._has_side_files = random.random() < 0.2
        self.read, self.made = {}, {}  # By attempt, for those that have succeeded.
        self._outcomes = {}
        self._tripped = set()
        self.planned_stages = len(stages)
        inputs = [self._random_inputs(stage) for stage in stages]
        self._cache = Cache(self, stages, random, world.fired) if world.has_cache else None
        if self._cache:
            stages, inputs = [*stages, self._cache.lookup], [*inputs, []]
        self.spec = graph_spec(
            name,
            stages,
            inputs,
            settings=Settings(
                skip_bad_records=limit, backups=random.random() < 0.9, priority=len(stages) % 2
            ),
            outputs=dict.fromkeys(outputs, ""),
        )

    def _random_inputs(self, stage):
        if stage.reads_partitions:
            return []
        is_placed = self._random.random() < 0.2
        hosts = [(f"m{self._random.randrange(3)}",) if is_placed else () for _ in range(stage.tasks)]
        return [TaskInput(b"", 1, "/in", hosts=each) for each in hosts]

    def run(self, order, read):
        """The outcome of an attempt. `read` has, for each edge, what each task of its source made."""
        if order.spec.name in (SCHEMA, MEND):
            return Outcome("done", written=(self._repair(order),), seconds=0.5)
        if order.spec.name == LOOKUP:
            return self._cache.look_up(order)
        if order.entry:
            return self._cache.restore(order)
        task = order.stage, order.number
        failing = [position for position in self.guilty(task, read) if position not in order.skips]
        if task not in self._tripped and order.spec.counted and self._world.strikes("passing fault"):
            self._tripped.add(task)
            failing.append(_INNOCENT)
        if failing:
            return self._failure(order, [BadRecord(position, "", "") for position in failing])
        return self.succeed(order, read)

    def repeat(self, earlier, attempt):
        for known in (self.read, self.made, self._outcomes):
            known[attempt] = known[earlier]

    def succeed(self, order, read):
        task = order.stage, order.number
        chance = self._random.randrange(3) if order.stage in self._erratic else 0
        made = self.made[order.id] = hash((task, read, chance)) % 2**63
        self.read[order.id] = read
        side_file = StagedFile(str(order.id), f"_extra/{task}", 0, 0, "")
        outcome = self._outcomes[order.id] = Outcome(
            "done",
            bad_records=tuple(BadRecord(position, f"{task}", "") for position in order.skips),
            counters={order.spec.name: 1 << order.number, "attempts": order.id % 2**20},
            written=tuple(self._part(order, output) for output in self._outputs_of.get(order.stage, ())),
            side_files=(side_file,) if self._has_side_files else (),
            summary=made.to_bytes(8),
            digest=made if order.stage in self._has_dependents else 0,
            heavy_partitions=(made % 3,) if made % 5 == 0 else (),
            input_bytes=1,
            seconds=0.5,
        )
        return outcome

    def _part(self, order, output):
        part, schemas = order.stage * _PARTS_PER_STAGE + order.number, self._schemas[output]
        written = Written(output, part, (StagedFile(str(order.id), f"part-{part}", 0, 0, ""),))
        return _of_schema(written, self._random.choice(schemas)) if schemas else written

    def _repair(self, order):
        if order.spec.name == SCHEMA:
            search = unpack(order.splits, FindSchema)
            return _of_schema(Written(search.output), max(search.evidence).decode())
        mending = unpack(order.splits, Mending)
        self._world.fired["mended part"] += 1
        return _of_schema(Written(mending.output, files=mending.parts), mending.common.decode())

    def close(self, job):
        """Judge a job that is about to commit or to clean up. Returns why the commit fails, if it does."""
        if job.state != "committing":
            assert self._may_end_as(job.closing.result, job.error), f"{job.id} had to succeed: {job.error}"
            return ""
        assert not self.doomed, f"{job.id} succeeded with more bad records than allowed"
        planned = job.stages[: self.planned_stages]
        winners = [[execution_of(task.winner) for task in stage.tasks] for stage in planned]
        counted = []
        for stage, attempts in zip(self.spec.stages, winners, strict=False):
            given = tuple(tuple(self.made[each] for each in winners[edge.source]) for edge in stage.edges)
            assert all(self.read[attempt] == given for attempt in attempts), "it mixes two executions"
            counted += attempts if stage.counted else []
        outcomes = [self._outcomes[attempt] for attempt in counted]
        self._check_files(job, outcomes)
        expected = sum((Counter(outcome.counters) for outcome in outcomes), Counter())
        assert Counter(job.final_counters()) - Counter(map_tasks=999, local_map_tasks=999) == expected
        guilty = [
            (f"{stage, number}", position)
            for stage, number in self._bad_counts
            for position in self.guilty((stage, number), self.read[winners[stage][number]])
        ]
        assert sorted((bad.place, bad.position) for bad in job.skipped_records()) == sorted(guilty), (
            "it skipped an innocent record"
        )
        self.commit_fails = self.commit_fails or self._world.strikes("failed commit")
        return "the disk is full" if self.commit_fails else ""

    def _check_files(self, job, outcomes):
        expected = {}
        for number, name in enumerate(self.spec.outputs):
            parts = [
                each.files[0] for outcome in outcomes for each in outcome.written if each.output == number
            ]
            widest = max((part.schema for part in parts), default="")
            expected[name] = [replace(part, schema=widest) for part in parts]
        for outcome in outcomes:
            for file in outcome.side_files:
                expected.setdefault("", []).append(file)
        committed = {output.name: list(output.files) for output in files_to_commit(job)}
        assert committed == expected, "it commits other files than those of the execution"

    def _may_end_as(self, result, error):
        if result == "cancelled":
            return self.cancelled
        if f"failed {MAX_LOSSES} times" in error or "cannot write" in error:
            return self._world.master.invariants.had_only_unsound_workers
        return self.doomed or self.commit_fails or ("kept starting again" in error and bool(self._erratic))

    def guilty(self, task, read):
        """A task's bad records are at other positions when its input is another."""
        return sorted((hash(read) + step) % _RECORDS for step in range(self._bad_counts.get(task, 0)))

    def _failure(self, order, records):
        if self._crashes:
            is_noted = any(start <= records[0].position < end for start, end in order.crashed_in)
            culprit = records[0] if is_noted else BadRecord(0, "", "", among=_INNOCENT + 1)
            return Outcome("crash", "died", culprit=culprit)
        if self.spec.settings.skip_bad_records:
            return Outcome("bad-records", bad_records=tuple(records))
        return Outcome("user", "raised", culprit=records[0])


def _of_schema(written, schema):
    """Schemas are letters here, and a later one holds the values of an earlier one."""
    files = tuple(replace(file, schema=schema) for file in written.files)
    return replace(written, files=files, table=TableSchema(), schema=schema, evidence=schema.encode())
