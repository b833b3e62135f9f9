"""How a shuffle by ranges of keys gets its boundaries, which come from a sample of the keys.

Where the records come from files, one task can read small pieces of those first, as for an `mr.Job`. That
calls the user's functions a second time on those pieces. Elsewhere each task keeps its pairs and samples
them, and a later stage divides what was kept.
"""

from dataclasses import replace

from asyncmr.plan.building import Flow, Needs, PlanBuilder, Point, StageDraft
from asyncmr.plan.graph import FromFiles, FromShuffle, PlannedEdge, SameAs, SampleOf
from asyncmr.task.batched import Partitioning
from asyncmr.task.context import PerSlot
from asyncmr.task.functions import is_async
from asyncmr.task.sampling import KeptPairs, Sample, SampleOfKept, SamplingSink
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sources.files import FileSource

# A sample reads about a megabyte, in one task. Below this, that is too large a share of the user's work.
_LEAST_BYTES_TO_MAP_TWICE = 64 * 2**20
_LABEL = "choose the ranges from a sample"


def shuffle_by_range(
    builder: PlanBuilder,
    pairs: Flow,
    sink: ShuffleSink,
    to: StageDraft,
    label: str,
    may_sample_files: bool = True,
) -> None:
    """Send the pairs to the stage `to`, whose tasks get even ranges of the keys. `sink` may combine.

    Pass `may_sample_files=False` if a piece of a file tells nothing about the pairs that a whole task gives.
    """
    points = list(pairs.points)
    if isinstance(to.tasks, FromShuffle) and to.tasks.reducers == 1:
        for point in points:
            builder.connect(point, lambda shuffle: replace(sink, shuffle=shuffle, partition=None), to, label)
        return
    if may_sample_files and builder.optimises and len(points) == 1 and _can_sample_files(points[0]):
        sampling = _sample_of_files(builder, points[0], to)
    else:
        sampling = builder.stage(SampleOfKept(), SampleOf(None, to.id), f"{_LABEL} of what is kept")
        points = [_kept_and_sampled(builder, point, sampling) for point in points]
    sampling.counted = False
    for point in points:
        edge = builder.add_edge(point.stage, PlannedEdge(sampling.id, "summary"))
        ranged = replace(sink, partition=Partitioning.BY_RANGE, boundaries_edge=edge)
        builder.connect(point, lambda shuffle: replace(ranged, shuffle=shuffle), to, label)  # noqa: B023


def _can_sample_files(point: Point) -> bool:
    """Not if the stage waits for others, or if a function is costly to start or to call."""
    stage = point.stage
    if not (isinstance(stage.tasks, FromFiles) and isinstance(stage.code, FileSource)):
        return False
    if stage.needs != Needs() or any(edge.kind != "summary" for edge in stage.edges):
        return False
    functions = [part for each in point.operators() for _, part in each.user_parts() if part is not None]
    if any(is_async(each) or isinstance(each, PerSlot) for each in functions):
        return False
    return not functions or stage.tasks.size_bytes >= _LEAST_BYTES_TO_MAP_TWICE


def _sample_of_files(builder: PlanBuilder, point: Point, to: StageDraft) -> StageDraft:
    assert isinstance(point.stage.code, FileSource)
    work = Sample(point.stage.code, point.operators())
    return builder.stage(work, SampleOf(point.stage.id, to.id), f"{_LABEL} of the files")


def _kept_and_sampled(builder: PlanBuilder, point: Point, sampling: StageDraft) -> Point:
    kept = builder.stage(KeptPairs(), SameAs(point.stage.id), "what was kept")
    samples = builder.new_shuffle(point.stage, sampling, "broadcast")
    builder.connect(point, lambda shuffle: SamplingSink(shuffle, samples), kept, "keep, and sample the keys")
    return kept.root
