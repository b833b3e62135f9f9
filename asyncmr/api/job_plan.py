"""Compiles an `mr.Job` and its inputs to a plan."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from asyncmr.api.job import Input, Job, by_range
from asyncmr.errors import UsageError
from asyncmr.formats.base import Writer
from asyncmr.plan.graph import (
    FromFiles,
    FromShuffle,
    Plan,
    PlannedEdge,
    PlannedOutput,
    PlannedStage,
    SampleOf,
)
from asyncmr.plan.inputs import ListedInput, listed_input, one_or_many
from asyncmr.plan.options import PathName
from asyncmr.plan.partitions import Outputs
from asyncmr.plan.result import Result
from asyncmr.shuffle import reducers
from asyncmr.task.functions import function_name
from asyncmr.task.operators.mapping import Map, MapBatches, MapSplit
from asyncmr.task.operators.reducing import Reduce
from asyncmr.task.program import Operator, StageCode
from asyncmr.task.sampling import Sample
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sinks.writing import OutputSink
from asyncmr.task.sources.files import Feed, FileSource
from asyncmr.task.sources.shuffled import ShuffleSource

OneInput: TypeAlias = PathName | Result | Input
Inputs: TypeAlias = OneInput | Iterable[OneInput]


@dataclass(frozen=True, slots=True)
class JobInput:
    """One path or result, and the map that it has in place of the job's, if any."""

    listed: ListedInput
    map: Callable[[Any], Any] | None


def inputs_of(job: Job[Any, Any], inputs: Inputs) -> list[JobInput]:
    given = [each if isinstance(each, Input) else Input(each) for each in one_or_many(inputs)]
    if not given:
        raise UsageError("the job has no input: give a file, a folder, a glob or an earlier result")
    outputs = Outputs()
    return [
        JobInput(listed_input(origin, each.read, job.read, outputs), each.map)
        for each in given
        for origin in one_or_many(each.source)
    ]


def plan_of(job: Job[Any, Any], inputs: Sequence[JobInput], writer: Writer, origin: str) -> Plan:
    """`origin` is what the client calls itself, such as its job file."""
    source, name = _source(job, inputs), _name(job, inputs, origin)
    files = FromFiles(
        tuple(each.listed for each in inputs), all(feed.passes_columns for feed in source.feeds)
    )
    if job.reduce is None:
        only = PlannedStage("map", StageCode(source, (), OutputSink()), files)
        return Plan(name, (only,), (PlannedOutput("", writer, ((0, 0),)),))
    stages, boundaries = list[PlannedStage](), list[PlannedEdge]()
    if job.partition is by_range:
        stages.append(PlannedStage("sample", Sample(source), SampleOf(mapping=1, reducing=2), counted=False))
        boundaries.append(PlannedEdge(0, "summary"))
    sink, sorting, reduce = shuffle_of(job)
    stages.append(PlannedStage("map", StageCode(source, (), sink), files, tuple(boundaries)))
    partitions, from_maps = FromShuffle(job.reducers, sink.combiner is not None), PlannedEdge(len(stages) - 1)
    stages.append(
        PlannedStage("reduce", StageCode(sorting, (reduce,), OutputSink()), partitions, (from_maps,))
    )
    return Plan(name, tuple(stages), (PlannedOutput("", writer, ((len(stages) - 1, 0),)),))


def shuffle_of(job: Job[Any, Any]) -> tuple[ShuffleSink, ShuffleSource, Reduce]:
    """A built-in reducer is its own combiner, and takes its values in any order."""
    assert job.reduce is not None
    reduce = Reduce(job.reduce, job.concurrency)
    if not isinstance(job.reduce, reducers.Fold):
        return ShuffleSink(0, job.partition, job.combine), ShuffleSource(job.sort_values), reduce
    counts = job.reduce is reducers.count
    return (
        ShuffleSink(0, job.partition, reducers.sum if counts else job.reduce, counts),
        ShuffleSource(),
        reduce,
    )


def _source(job: Job[Any, Any], inputs: Sequence[JobInput]) -> FileSource:
    """Inputs with the same map share one tuple of operators, which lets a task run them as one."""
    operators = {id(None): _own_operators(job)}
    for each in inputs:
        if each.map is not None:
            operators.setdefault(id(each.map), (Map(each.map, job.concurrency),))
    feeds = (Feed(reader, operators[id(each.map)]) for each in inputs for reader in each.listed.readers)
    return FileSource(tuple(feeds))


def _own_operators(job: Job[Any, Any]) -> tuple[Operator, ...]:
    if job.map is not None:
        return (Map(job.map, job.concurrency),)
    if job.map_split is not None:
        return (MapSplit(job.map_split),)
    if job.map_batches is not None:
        return (batches_of(job),)
    return ()


def batches_of(job: Job[Any, Any]) -> MapBatches:
    assert job.map_batches is not None
    return MapBatches(job.map_batches, job.reduce is not None, job.reduce is reducers.values)


def _name(job: Job[Any, Any], inputs: Sequence[JobInput], origin: str) -> str:
    if job.name:
        return job.name
    functions = [each.map or job.map or job.map_split or job.map_batches for each in inputs]
    names = dict.fromkeys(function_name(each) for each in (*functions, job.reduce) if each is not None)
    own = ", ".join(name for name in names if name != "<lambda>")
    return ": ".join(filter(None, [origin, own])) or "job"
