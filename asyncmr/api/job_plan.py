"""Compiles an `mr.Job` and its inputs to a plan."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from asyncmr.api.job import Input, Job, by_range
from asyncmr.errors import UsageError
from asyncmr.formats.base import Writer
from asyncmr.formats.pairs import Pairs
from asyncmr.plan.declared import declared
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
from asyncmr.task.job_stages import JobFunctions, JobStage

type OneInput = PathName | Result | Input
type Inputs = OneInput | Iterable[OneInput]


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
    functions, name = functions_of(job), _name(job, inputs, origin)
    feeds = tuple((reader, each.map) for each in inputs for reader in each.listed.readers)
    has_map = any(each is not None for each in (job.map, job.map_split, job.map_batches))
    passes_columns = not has_map and all(isinstance(reader, Pairs) and own is None for reader, own in feeds)
    stages, boundaries = list[PlannedStage](), list[PlannedEdge]()
    if job.partition is by_range:
        sample = SampleOf(mapping=1, reducing=2)
        stages.append(PlannedStage("sample", JobStage("sample", functions, feeds), sample, counted=False))
        boundaries.append(PlannedEdge(0, "summary"))
    files = FromFiles(tuple(each.listed for each in inputs), even=passes_columns)
    stages.append(PlannedStage("map", JobStage("map", functions, feeds), files, tuple(boundaries)))
    if job.reduce is not None:
        shrinks = job.combine is not None or isinstance(job.reduce, reducers.Fold)
        partitions, from_maps = FromShuffle(job.reducers, shrinks), PlannedEdge(len(stages) - 1)
        stages.append(PlannedStage("reduce", JobStage("reduce", functions, ()), partitions, (from_maps,)))
    output = PlannedOutput("", writer, ((len(stages) - 1, 0),))
    return Plan(name, tuple(stages), (output,), declared(None, job.depends_on, job.cache), origin)


def functions_of(job: Job[Any, Any]) -> JobFunctions:
    return JobFunctions(*(getattr(job, role.name) for role in fields(JobFunctions)))


def _name(job: Job[Any, Any], inputs: Sequence[JobInput], origin: str) -> str:
    if job.name:
        return job.name
    functions = [each.map or job.map or job.map_split or job.map_batches for each in inputs]
    names = dict.fromkeys(function_name(each) for each in (*functions, job.reduce) if each is not None)
    own = ", ".join(name for name in names if name != "<lambda>")
    return ": ".join(filter(None, [origin, own])) or "job"
