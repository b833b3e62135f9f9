"""The source, operators and sink of each stage of an `mr.Job`."""

from asyncmr.shuffle import reducers
from asyncmr.task.job_stages import JobFunctions, JobStage
from asyncmr.task.operators.mapping import Map, MapBatches, MapSplit
from asyncmr.task.operators.reducing import Reduce
from asyncmr.task.program import Operator, StageCode, Work
from asyncmr.task.sampling import Sample
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sinks.writing import OutputSink
from asyncmr.task.sources.files import Feed, FileSource
from asyncmr.task.sources.shuffled import ShuffleSource


def code_of(stage: JobStage) -> Work:
    if stage.role == "sample":
        return Sample(_source(stage))
    if stage.functions.reduce is None:
        return StageCode(_source(stage), (), OutputSink())
    sink, sorting, reduce = shuffle_of(stage.functions)
    if stage.role == "map":
        return StageCode(_source(stage), (), sink)
    return StageCode(sorting, (reduce,), OutputSink())


def shuffle_of(job: JobFunctions) -> tuple[ShuffleSink, ShuffleSource, Reduce]:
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


def _source(stage: JobStage) -> FileSource:
    """Inputs with the same map share one tuple of operators, so that a task can read them as one stream."""
    operators = {id(None): _own_operators(stage.functions)}
    for _, own_map in stage.feeds:
        if own_map is not None:
            operators.setdefault(id(own_map), (Map(own_map, stage.functions.concurrency),))
    return FileSource(tuple(Feed(reader, operators[id(own_map)]) for reader, own_map in stage.feeds))


def _own_operators(job: JobFunctions) -> tuple[Operator, ...]:
    if job.map is not None:
        return (Map(job.map, job.concurrency),)
    if job.map_split is not None:
        return (MapSplit(job.map_split),)
    if job.map_batches is not None:
        return (batches_of(job),)
    return ()


def batches_of(job: JobFunctions) -> MapBatches:
    assert job.map_batches is not None
    return MapBatches(job.map_batches, job.reduce is not None, job.reduce is reducers.values)
