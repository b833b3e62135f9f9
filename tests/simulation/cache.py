"""A cache that holds some stages of an earlier execution of a job, and may lose them while the job runs."""

from itertools import count

from msgspec.structs import replace

from asyncmr.wire.attempts import Assignment, Outcome, sum_of_digests
from asyncmr.wire.messages import pack
from asyncmr.wire.stages import LOOKUP, StageSpec


def execution_of(winner):
    """The id under which the model knows an attempt. The scheduler gives 0 to all that a lookup found."""
    return winner.id or int(winner.outcome.entry[1])


class Cache:
    """Each lookup task may see another execution, as if a second run were writing to the cache."""

    def __init__(self, job, stages, random, fired):
        self._job, self._stages, self._random, self._fired = job, stages, random, fired
        self._ids, self._outcomes = count(-1, -1), {}
        self.lookup = StageSpec(LOOKUP, random.choice([1, 1, 2]), counted=False)
        self._views = [self._execution()] * self.lookup.tasks
        if random.random() < 0.3:
            self._views[0] = self._execution()
        self._loss = random.choice([0, 0, 0.3])

    def _execution(self):
        whole = {}
        for number, spec in enumerate(self._stages):
            if self._random.random() < 0.85 and all(edge.source in whole for edge in spec.edges):
                read = tuple(tuple(each.digest for each in whole[edge.source]) for edge in spec.edges)
                whole[number] = [self._entry(number, spec, task, read) for task in range(spec.tasks)]
        return whole

    def _entry(self, stage, spec, task, read):
        order = Assignment(next(self._ids), "", stage, spec, task, 1)
        outcome = self._job.succeed(replace(order, skips=tuple(self._job.guilty((stage, task), read))), read)
        digest = sum_of_digests(enumerate(sum_of_digests(enumerate(made)) for made in read))
        self._outcomes[order.id] = replace(
            outcome, reused=True, entry=("", str(order.id)), input_digest=digest
        )
        return self._outcomes[order.id]

    def look_up(self, order):
        found = [
            (stage, task, outcome)
            for stage, outcomes in self._views[order.number].items()
            for task, outcome in enumerate(outcomes)
            if task % self.lookup.tasks == order.number
        ]
        return Outcome("done", summary=pack(found))

    def restore(self, order):
        if self._random.random() < self._loss:
            self._fired["entry lost"] += 1
            return Outcome("withdrawn", why_not_reused="gone")
        self._fired["entry restored"] += 1
        self._job.repeat(int(order.entry[1]), order.id)
        return self._outcomes[int(order.entry[1])]
