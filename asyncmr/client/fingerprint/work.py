"""Takes the work of each stage apart, and leaves out what has no bearing on its answer."""

from dataclasses import fields, replace
from typing import Any, NamedTuple

from asyncmr.formats.base import Reader, Writer
from asyncmr.formats.pairs import Pairs
from asyncmr.formats.parquet import Parquet
from asyncmr.plan.graph import Plan
from asyncmr.shuffle import reducers
from asyncmr.task.job_stages import JobStage


class Described(NamedTuple):
    """`parts` go by what a message calls each. A feed is a reader with what only its records pass through."""

    parts: dict[str, object]
    feeds: list[tuple[Reader, object]]

    @property
    def unpickles(self) -> bool:
        return any(isinstance(reader, Pairs) for reader, _ in self.feeds)


def describe(plan: Plan) -> list[Described]:
    writers: dict[int, dict[int, Writer]] = {}
    for output in plan.outputs:
        for number, place in output.sinks:
            writers.setdefault(number, {})[place] = output.writer
    described = []
    for number, stage in enumerate(plan.stages):
        work = _of_job(stage.work) if isinstance(stage.work, JobStage) else _of_dataset(stage.work)
        if number in writers:
            own = sorted(writers[number].items())
            work.parts["the writer"] = [(place, _without_hint(writer)) for place, writer in own]
            hints = [getattr(writer, "input_schema", None) for _, writer in own]
            work.parts["the column types of the Parquet files"] = hints
        work.parts["the stage's inputs"] = [(edge.kind, edge.shuffle) for edge in stage.edges], stage.counted
        described.append(work)
    return described


def without_choice(reader: Any) -> object:
    """`where=` only chooses which files are read."""
    if not type(reader).__module__.startswith("asyncmr."):
        return reader
    if isinstance(inner := getattr(reader, "reader", None), Reader):
        return type(reader), without_choice(inner)
    return replace(reader, where=None) if getattr(reader, "where", None) else reader


def _without_hint(writer: Writer) -> Writer:
    """The client adds these types, so the user would not recognise them as a change to the writer."""
    return replace(writer, input_schema=None) if type(writer) is Parquet else writer


def _of_job(stage: JobStage) -> Described:
    """Each role has only the functions that `task.job_code` gives it."""
    job = stage.functions
    used: dict[str, object] = {"role": stage.role}
    if stage.role == "reduce":
        return Described({"the job": used | {"reduce": job.reduce, "order": job.sort_values}}, [])
    used |= {"has_reduce": job.reduce is not None}
    if any(own is None for _, own in stage.feeds):
        used |= {"map": job.map, "map_split": job.map_split, "map_batches": job.map_batches}
        used |= {"keys_are_values": job.map_batches is not None and job.reduce is reducers.values}
    if stage.role == "map":
        combiner = job.reduce if isinstance(job.reduce, reducers.Fold) else job.combine
        used |= {"partition": job.partition, "combine": combiner}
    return Described({"the job": used}, list(stage.feeds))


def _of_dataset(work: Any) -> Described:
    # These load NumPy and Arrow, which a job's client does without.
    from asyncmr.task.sinks.branches import Branches
    from asyncmr.task.sinks.writing import OutputSink
    from asyncmr.task.sources.files import FileSource

    def unnumbered(sink: Any) -> Any:
        """The number of an output among the plan's shifts when another is added."""
        if isinstance(sink, Branches):
            return Branches(tuple(replace(each, sink=unnumbered(each.sink)) for each in sink.branches))
        return OutputSink(place=sink.place) if isinstance(sink, OutputSink) else sink

    members = {each.name: unnumbered(getattr(work, each.name)) for each in fields(work)}
    feeds = members.pop("source").feeds if isinstance(members.get("source"), FileSource) else ()
    return Described(
        {"the operators": (type(work), members)}, [(each.reader, each.operators) for each in feeds]
    )
