"""Operators that sort the records, or depend on a record's position among them all."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil, log
from numbers import Integral, Real

from msgspec import structs

from asyncmr.errors import UsageError
from asyncmr.plan.building import Flow, PlanBuilder, Point, StageDraft
from asyncmr.plan.graph import FromFiles, FromShuffle, LaterWave, PlannedEdge
from asyncmr.plan.nodes import Node
from asyncmr.plan.nodes.ranges import shuffle_by_range
from asyncmr.plan.splitting import WAVE_GROWTH
from asyncmr.shuffle import reducers
from asyncmr.task.batched import PerColumn
from asyncmr.task.operators.drawing import KeepAtRandom, KeyAtRandom, even_ranges
from asyncmr.task.operators.keying import KeyBy
from asyncmr.task.operators.limiting import DropSurplus, ReadEnough
from asyncmr.task.operators.reducing import Reduce
from asyncmr.task.operators.sorting import Descending, FirstByKey
from asyncmr.task.origin import Origin
from asyncmr.task.positions import Counts, Position
from asyncmr.task.selectors import Selection, Selector
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sinks.spreading import SpreadSink
from asyncmr.task.sources.shuffled import ShuffleSource
from asyncmr.task.sources.stored import StoredSource
from asyncmr.wire.jobs import MAX_REDUCERS

# Up to this many records, one task gathers the result of a limit or a top. More stay spread over tasks.
_MOST_FOR_ONE_TASK = 100_000
_GUESSED_RECORD_BYTES = 256
# An input of up to this size is read in two waves.
_TWO_WAVES_BYTES, _TWO_WAVES_FILES = 2 * 2**30, 256


@dataclass(frozen=True, eq=False)
class Limit(Node):
    n: int

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        return _limited(builder, flows[0], self.n)


def _limited(builder: PlanBuilder, flow: Flow, n: int) -> Flow:
    """Files that nothing else needs are read in waves: stages of growing size, one after the other.

    A wave reads nothing if the ones before it have found enough.
    """
    guess_bytes, tasks = n * _GUESSED_RECORD_BYTES, flow.points[0].stage.tasks
    input_bytes = min(guess_bytes, flow.input_bytes or guess_bytes)
    if len(flow.points) == 1 and isinstance(tasks, FromShuffle) and tasks.reducers == 1:
        return replace(builder.apply(flow, ReadEnough(n), f"limit({n})"), input_bytes=input_bytes)
    errors, gathering = builder.new_summary(), None
    if n <= _MOST_FOR_ONE_TASK:
        gathering = builder.stage(StoredSource(), FromShuffle(1, size_bytes=guess_bytes), "all that was sent")
    shuffles: list[PlannedEdge] = []
    kept: list[Point] = []
    for point in flow.points:
        is_private, first_wave = builder.is_only_use(point), len(shuffles)
        for wave in _waves(builder, point) if is_private else [point]:
            earlier = _counts(builder, shuffles[first_wave:], wave.stage)
            reading = ReadEnough(n, earlier, errors if is_private else None, starts_the_dataset=not shuffles)
            label = f"stop at {n:,} records" + (", with those of earlier waves" if earlier else "")
            enough = builder.add(wave, reading, label)
            if gathering:
                builder.connect(enough, SpreadSink, gathering, "send to one task")
            else:
                kept.append(builder.stored(enough))
            shuffles.append(gathering.edges[-1] if gathering else kept[-1].stage.edges[0])
    if gathering:
        gathering.code, kept = StoredSource(len(shuffles)), [gathering.root]
    points = []
    for own, point in enumerate(kept):
        counts = _counts(builder, shuffles, point.stage)
        dropping = DropSurplus(n, counts, errors, None if gathering else own)
        points.append(builder.add(point, dropping, f"limit({n})"))
    return Flow(tuple(points), input_bytes=input_bytes)


def _waves(builder: PlanBuilder, point: Point) -> list[Point]:
    """The same point in each wave of its stage."""
    first, files = point.stage, point.stage.tasks
    if not isinstance(files, FromFiles) or files.by_file:
        return [point]
    file_count = sum(len(each.files) for each in files.inputs)
    scale = max(1, files.size_bytes / _TWO_WAVES_BYTES, file_count / _TWO_WAVES_FILES)
    first.tasks = files = structs.replace(files, waves=2 + ceil(log(scale, WAVE_GROWTH)))
    return [point, *(builder.copy(point, LaterWave(first.id, wave)) for wave in range(1, files.waves))]


def _counts(builder: PlanBuilder, shuffles: list[PlannedEdge], to: StageDraft) -> tuple[Counts, ...]:
    """Tell the stage how many records each task has put into these shuffles."""
    return tuple(
        Counts(builder.add_edge(to, PlannedEdge(each.source, "summary")), each.shuffle) for each in shuffles
    )


def _with_positions(builder: PlanBuilder, flow: Flow) -> list[tuple[Point, Position]]:
    kept = [builder.stored(point, "keep, and count") for point in flow.points]
    shuffles = [point.stage.edges[0] for point in kept]
    return [(point, Position(_counts(builder, shuffles, point.stage), own)) for own, point in enumerate(kept)]


@dataclass(frozen=True, eq=False)
class RandomSample(Node):
    fraction: float
    seed: int

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        points = tuple(
            builder.add(point, KeepAtRandom(position, self.fraction, self.seed), self.origin.call)
            for point, position in _with_positions(builder, flow)
        )
        input_bytes = None if flow.input_bytes is None else ceil(flow.input_bytes * self.fraction)
        return replace(flow, points=points, input_bytes=input_bytes)


@dataclass(frozen=True, eq=False)
class RandomOrder(Node):
    seed: int

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        positioned = _with_positions(builder, flow)
        stage = builder.stage(ShuffleSource(edges=len(positioned)), FromShuffle(), "sort by the random keys")
        for point, position in positioned:
            keyed = builder.add(point, KeyAtRandom(position, self.seed), self.origin.call)
            sink = partial(ShuffleSink, partition=PerColumn(even_ranges))
            builder.connect(keyed, sink, stage, "shuffle by a random key")
        return Flow((builder.add(stage.root, Reduce(reducers.values), ""),), input_bytes=flow.input_bytes)


@dataclass(frozen=True, eq=False)
class Repartition(Node):
    """With no `n`, there are as many parts as a shuffle would have."""

    n: int | None

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        positioned = _with_positions(builder, flow) if self.n != 1 else [(each, None) for each in flow.points]
        stage = builder.stage(StoredSource(len(positioned)), FromShuffle(self.n), self.origin.call)
        for point, position in positioned:
            builder.connect(point, partial(SpreadSink, position=position), stage, "divide evenly, in order")
        return Flow((stage.root,), input_bytes=flow.input_bytes)


@dataclass(frozen=True, eq=False)
class Sort(Node):
    """If it has a `limit`, only that many records are wanted, and no task passes on more."""

    key: Selector
    reverse: bool
    limit: int | None = None

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        (flow,) = flows
        if self.limit == 0:
            return _limited(builder, flow, 0)
        pairs = builder.apply(flow, KeyBy(self.origin, self.key, Selector()), "")
        if self.reverse:
            pairs = builder.apply(pairs, Descending(), "")
        if self.limit and builder.optimises:
            pairs = builder.apply(
                pairs, FirstByKey(self.limit), f"keep the first {self.limit:,} of each task"
            )
        tasks = FromShuffle()
        if self.limit is not None and self.limit <= _MOST_FOR_ONE_TASK:
            tasks = FromShuffle(1, size_bytes=self.limit * _GUESSED_RECORD_BYTES)
        stage = builder.stage(ShuffleSource(edges=len(pairs.points)), tasks, self.origin.call)
        label = (
            "send to one task" if tasks.reducers else f"shuffle by ranges of {str(self.key) or 'the record'}"
        )
        shuffle_by_range(builder, pairs, ShuffleSink(), stage, label, may_sample_files=self.limit is None)
        ordered = Flow((builder.add(stage.root, Reduce(reducers.values), ""),), input_bytes=flow.input_bytes)
        return ordered if self.limit is None else _limited(builder, ordered, self.limit)


def limit(parent: Node, n: int) -> Node:
    n = _whole(n, "limit and head need a number of records", 0)
    if isinstance(parent, Sort):
        return replace(parent, limit=n if parent.limit is None else min(n, parent.limit))
    return Limit((parent,), Origin.of_caller(f"limit({n})"), n)


def sample(parent: Node, fraction: float, seed: int) -> Node:
    if not isinstance(fraction, Real) or not 0 <= fraction <= 1:
        raise UsageError(
            f"sample needs a fraction from 0 to 1, not {fraction!r:.100}. "
            "For a given number of records, use shuffle().limit(n)"
        )
    return RandomSample((parent,), Origin.of_caller(f"sample({fraction})"), float(fraction), _seed(seed))


def sort(parent: Node, key: Selection, reverse: bool) -> Node:
    selector = Selector.of(key, "the key of sort")
    if not isinstance(reverse, Integral):
        raise UsageError(
            f"reverse= is True or False, not {reverse!r:.100}. To sort by several fields, give a list of them"
        )
    arguments = ", ".join(filter(None, [str(selector), "reverse=True" if reverse else ""]))
    return Sort((parent,), Origin.of_caller(f"sort({arguments})"), selector, bool(reverse))


def top(parent: Node, n: int, key: Selection) -> Node:
    n, selector = _whole(n, "top needs a number of records", 0), Selector.of(key, "the key of top")
    arguments = ", ".join(filter(None, [str(n), str(selector)]))
    return Sort((parent,), Origin.of_caller(f"top({arguments})"), selector, reverse=True, limit=n)


def shuffle(parent: Node, seed: int) -> Node:
    return RandomOrder((parent,), Origin.of_caller("shuffle()"), _seed(seed))


def repartition(parent: Node, n: int) -> Node:
    n = _whole(n, "repartition needs a number of parts", 1)
    if n > MAX_REDUCERS:
        raise UsageError(f"repartition can make up to {MAX_REDUCERS:,} parts, not {n:,}")
    return Repartition((parent,), Origin.of_caller(f"repartition({n})"), n)


def _whole(number: object, need: str, least: int) -> int:
    if not isinstance(number, Integral) or isinstance(number, bool) or int(number) < least:
        raise UsageError(f"{need}, {least} or more, not {number!r:.100}")
    return min(int(number), 2**62)


def _seed(seed: object) -> int:
    if not isinstance(seed, Integral):
        raise UsageError(f"seed= needs a whole number, not {seed!r:.100}")
    return int(seed)
