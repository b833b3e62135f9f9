"""Lays a plan out for a cluster: each stage's tasks, what they read, and the numbers of their parts."""

from collections import defaultdict
from typing import Any

from msgspec import Struct

from asyncmr.errors import UsageError
from asyncmr.plan import splitting
from asyncmr.plan.graph import FromFiles, FromShuffle, LaterWave, Plan, PlannedEdge, SameAs, SampleOf
from asyncmr.plan.options import Options, check_whole
from asyncmr.plan.splitting import InputFile
from asyncmr.task.job_stages import JobStage
from asyncmr.task.program import TaskSplits
from asyncmr.wire.jobs import MAX_REDUCERS, MAX_STAGES, MAX_TASKS, Note
from asyncmr.wire.stages import Edge, StageSpec, TaskInput

_LEAST_PART_DIGITS = 5


class Layout(Struct, frozen=True):
    """As `JobSpec` has them."""

    stages: list[StageSpec]
    inputs: list[list[TaskInput]]
    notes: tuple[Note, ...]


class Planner:
    """`plan.caching` overrides the three choices that a cache has a say in: `cut`, `size_for`, `describe`."""

    def __init__(self, plan: Plan, options: Options, slots: int) -> None:
        """This lists the input, which blocks."""
        if len(plan.stages) > MAX_STAGES:
            raise UsageError(f"the plan has {len(plan.stages):,} stages, and the limit is {MAX_STAGES:,}")
        self.plan, self.options, self.slots = plan, options, slots
        stages = enumerate(plan.stages)
        self.files = {n: _files(stage.tasks) for n, stage in stages if isinstance(stage.tasks, FromFiles)}

    def lay_out(self) -> Layout:
        """This splits the input, which blocks."""
        plan = self.plan
        inputs: list[list[TaskInput]] = [[] for _ in plan.stages]
        counts, notes = [0] * len(plan.stages), list[Note]()
        waves: dict[int, list[list[TaskSplits]]] = {}
        reducers = self._reducers()
        for number, stage in enumerate(plan.stages):
            tasks = stage.tasks
            if isinstance(tasks, FromFiles):
                slots = self.size_for(number, self.slots)
                waves[number] = splitting.in_waves(self.cut(number, tasks, slots), tasks.waves, slots)
                notes += splitting.notes(waves[number][0], tasks, self.slots)
            if isinstance(tasks, FromFiles | LaterWave):
                wave = waves[tasks.first][tasks.wave] if isinstance(tasks, LaterWave) else waves[number][0]
                inputs[number] = [self.describe(number, splits, splits) for splits in wave]
                counts[number] = len(wave)
            elif isinstance(tasks, FromShuffle):
                counts[number] = reducers[number]
            elif isinstance(tasks, SameAs):
                counts[number] = counts[tasks.stage]
        for number, stage in enumerate(plan.stages):
            if not isinstance(sampled := stage.tasks, SampleOf):
                continue
            if sampled.mapping is None:
                counts[number] = min(1, counts[sampled.reducing] - 1)
            elif counts[sampled.mapping]:
                pieces = splitting.sample(self.files[sampled.mapping], counts[sampled.reducing])
                splits = [split for piece, _ in pieces for split in piece]
                inputs[number] = [self.describe(number, splits, pieces)] if pieces else []
                counts[number] = len(inputs[number])
        if sum(counts) > MAX_TASKS:
            raise UsageError(
                f"the job has {sum(counts):,} tasks, and the limit is {MAX_TASKS:,}: give --maps"
            )
        return Layout(_specs(plan, counts), inputs, tuple(dict.fromkeys(notes)))

    def cut(self, number: int, how: FromFiles, slots: int) -> list[TaskSplits]:
        """The tasks of the stage numbered `number`."""
        return splitting.cut(self.files[number], how, self.options.maps, slots)

    def size_for(self, number: int, fresh: int) -> int:
        """The slots to cut a stage's files for, or its reducers. `fresh` is what suits this cluster."""
        return fresh

    def describe(self, number: int, splits: TaskSplits, payload: object) -> TaskInput:
        """The input of a task that reads `splits`, and is sent `payload`."""
        return splitting.describe(splits, payload)

    def _reducers(self) -> dict[int, int]:
        """The number of tasks of each stage after a shuffle.

        Stages that read the same shuffle need the same number, so all get the largest of theirs.
        """
        counts: dict[int, int] = {}
        readers: dict[PlannedEdge, list[int]] = defaultdict(list)
        for number, (stage, load) in enumerate(zip(self.plan.stages, _loads(self.plan), strict=True)):
            if isinstance(stage.tasks, FromShuffle):
                counts[number] = self._count_reducers(number, stage.tasks, load)
                for edge in stage.edges:
                    if edge.kind == "partition":
                        readers[edge].append(number)
        while uneven := [each for each in readers.values() if len({counts[number] for number in each}) > 1]:
            for numbers in uneven:
                counts |= dict.fromkeys(numbers, max(counts[number] for number in numbers))
        return counts

    def _count_reducers(self, number: int, tasks: FromShuffle, load: _Load) -> int:
        input_bytes, budget_bytes = sum(load.sizes.values()), self.options.settings.budget_bytes
        suitable = splitting.choose_reducers(input_bytes, tasks.shrinks, budget_bytes, self.slots)
        given = tasks.reducers or self.options.reducers
        reducers: int = given or self.size_for(number, max(suitable, min(load.parts, self.slots)))
        check_whole("reducers", reducers, 1, MAX_REDUCERS)
        return reducers


def _files(tasks: FromFiles) -> list[InputFile]:
    files = []
    for place, listed in enumerate(tasks.inputs):
        for file in listed.files:
            is_own = file.path in listed.found.own
            files.append((2 * place + is_own, listed.readers[is_own], file))
    return files


class _Load(Struct, frozen=True):
    """The best guess at the size of a stage's input.

    `sizes` has the bytes of each stage from which its records descend, so a loop counts its files once.
    `parts` is the largest number of parts that the user has asked for on the way, as with `repartition`. That
    suggests costly records, so later stages get as many tasks, up to the number of slots.
    """

    sizes: dict[int, int]
    parts: int = 1


def _loads(plan: Plan) -> list[_Load]:
    taken: list[_Load] = []
    given: list[_Load] = []
    for number, stage in enumerate(plan.stages):
        tasks, sources = stage.tasks, [given[edge.source] for edge in stage.edges if edge.kind == "partition"]
        if isinstance(tasks, FromFiles):
            sources.append(_Load({number: tasks.size_bytes}, max(1, tasks.records)))
        elif isinstance(tasks, LaterWave):
            sources.append(given[tasks.first])
        sizes: dict[int, int] = {}
        for source in sources:
            sizes |= source.sizes
        taken.append(load := _Load(sizes, max((source.parts for source in sources), default=1)))
        if isinstance(tasks, FromShuffle) and tasks.size_bytes is not None:
            load = _Load({number: min(tasks.size_bytes, sum(sizes.values()))})
        elif isinstance(tasks, FromShuffle) and tasks.reducers:
            load = _Load(sizes, tasks.reducers)
        given.append(load)
    return taken


def _specs(plan: Plan, counts: list[int]) -> list[StageSpec]:
    partitions: list[dict[int, int]] = [{} for _ in plan.stages]  # Of each shuffle of each stage.
    for stage, count in zip(plan.stages, counts, strict=True):
        for edge in stage.edges:
            if edge.kind != "summary":
                partitions[edge.source][edge.shuffle] = count if edge.kind == "partition" else 1
    shuffles = [_in_order(each) for each in partitions]
    first_parts, digits = _number_parts(plan, counts)

    followed: dict[int, int] = {}
    for number, stage in enumerate(plan.stages):
        if isinstance(stage.tasks, SameAs):
            first = followed.get(stage.tasks.stage, stage.tasks.stage)
            if first < number and isinstance(plan.stages[first].tasks, FromFiles):
                followed[number] = first

    def laid_out(edge: PlannedEdge) -> Edge:
        return Edge(edge.source, counts[edge.source], edge.kind, sum(shuffles[edge.source][: edge.shuffle]))

    def reducers(number: int, tasks: Any) -> int:
        if isinstance(tasks, SampleOf):
            return counts[tasks.reducing]
        return counts[number] if isinstance(tasks, FromShuffle) else max(shuffles[number], default=0)

    return [
        StageSpec(
            stage.name,
            counts[number],
            tuple(map(laid_out, stage.edges)),
            stage.operators,
            stage.counted,
            shuffles[number],
            first_parts[number],
            digits,
            reducers(number, stage.tasks),
            stage.cpus,
            stage.gpus,
            followed.get(number),
            functions=stage.work.describe() if isinstance(stage.work, JobStage) else "",
            filters=stage.filters,
        )
        for number, stage in enumerate(plan.stages)
    ]


def _number_parts(plan: Plan, counts: list[int]) -> tuple[list[tuple[int, ...]], int]:
    """Each stage's first part for each of its sinks, and the digits that make all names sort in order."""
    first_parts: list[dict[int, int]] = [{} for _ in plan.stages]
    digits = _LEAST_PART_DIGITS
    for output in plan.outputs:
        parts = 0
        for stage, place in output.sinks:
            first_parts[stage][place] = parts
            parts += counts[stage]
        digits = max(digits, len(str(parts - 1)))
    return [_in_order(each) for each in first_parts], digits


def _in_order(numbered: dict[int, int]) -> tuple[int, ...]:
    return tuple(numbered[number] for number in range(len(numbered)))
