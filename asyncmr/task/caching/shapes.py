"""A task's key, and its *shape*: where its results go in this run, which the key leaves out.

The shape is the task's number and the way in which each of its shuffles is divided. It changes with the other
tasks and with the cluster, while the task's records stay the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, starmap

from xxhash import xxh3_128_hexdigest

from asyncmr.task.batched import Partitioning
from asyncmr.task.program import Sink, StageCode, Work
from asyncmr.task.sampling import SamplingSink
from asyncmr.task.sinks.branches import Branches
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sinks.spreading import SpreadSink
from asyncmr.task.sinks.storing import StoreSink
from asyncmr.task.sinks.writing import OutputSink
from asyncmr.wire.messages import pack
from asyncmr.wire.stages import StageSpec

OWN_PARTITION = "own"
"""The division of a shuffle in which each task writes only to the partition with its own number."""

type EdgeContent = Sequence[int] | Sequence[bytes]
"""What comes over an edge: the checksums of its segments, or its summaries."""


def digest_of_content(content: EdgeContent) -> str:
    return xxh3_128_hexdigest(pack(content))


class StageSinks:
    """The sinks of a stage: `shuffling` by the number of their shuffle, and `writing` by their place."""

    def __init__(self, work: Work) -> None:
        self.shuffling: dict[int, ShuffleSink] = {}
        self.writing: dict[int, OutputSink] = {}
        self.boundary_edges: dict[int, int] = {}  # By shuffle.
        self.own_partitions: set[int] = set()
        for sink in _leaves(work.sink) if isinstance(work, StageCode) else ():
            match sink:
                case OutputSink():
                    self.writing[sink.place] = sink
                case ShuffleSink():
                    self.shuffling[sink.shuffle] = sink
                    if isinstance(sink.partition, Partitioning):
                        self.boundary_edges[sink.shuffle] = sink.boundaries_edge
                case StoreSink() | SamplingSink():
                    self.own_partitions.add(sink.shuffle)
                case SpreadSink():
                    pass
                case _:
                    raise TypeError(f"the cache has to know how {type(sink).__name__} divides its records")


def _leaves(sink: Sink) -> Iterator[Sink]:
    if isinstance(sink, Branches):
        for branch in sink.branches:
            yield from _leaves(branch.sink)
    else:
        yield sink


@dataclass(frozen=True)
class TaskShape:
    """`divisions` has a text for each shuffle, which is equal in two runs if they divide it alike."""

    spec: StageSpec
    sinks: StageSinks
    number: int
    key: str
    divisions: tuple[str, ...]

    @cached_property
    def first_partitions(self) -> list[int]:
        """For each shuffle, the first partition that this task may write, with all laid end to end."""
        starts = accumulate(self.spec.shuffles, initial=0)
        return [
            start + (self.number if division == OWN_PARTITION else 0)
            for start, division in zip(starts, self.divisions, strict=False)
        ]


def shape_of(
    spec: StageSpec, sinks: StageSinks, number: int, identity: str, contents: Sequence[str]
) -> TaskShape:
    """`identity` is that of the task's splits, if it has one. `contents` has a digest for each edge."""

    def division(shuffle: int, partitions: int) -> str:
        if shuffle in sinks.own_partitions:
            return OWN_PARTITION
        edge = sinks.boundary_edges.get(shuffle)
        return f"{partitions} {'' if edge is None else contents[edge]}"

    caching = spec.caching
    assert caching is not None
    # The boundaries of ranges only divide what the task gives.
    places = sorted(set(range(len(spec.edges))).difference(sinks.boundary_edges.values()))
    knows_position = any(spec.edges[place].kind == "summary" for place in places)
    # Two tasks with equal inputs stay apart, since they may draw random numbers.
    needs_number = knows_position or caching.is_seeded or not identity
    known = (
        caching.code,
        identity,
        [contents[place] for place in places],
        number if needs_number else None,
        spec.name if caching.is_seeded else None,
        None if spec.counted else spec.reducers,  # A sample chooses that many ranges.
    )
    divisions = tuple(starmap(division, enumerate(spec.shuffles)))
    return TaskShape(spec, sinks, number, xxh3_128_hexdigest(pack(known)), divisions)
