"""Joins, and the choice of how their two sides meet. `task/joining/` explains what the tasks then do.

In order of preference:

1. A side that is already partitioned by its key stays where it is, and the other is shuffled to it.
2. A small side is broadcast into the stages of the other, which is not shuffled.
3. Both sides are shuffled.

The first and the third give the same order, and the second another. So the choice depends on the plan and on
the sizes of its files alone: never on an option, or on the cluster.
"""

from dataclasses import dataclass

from msgspec import structs

from asyncmr.errors import UsageError
from asyncmr.plan.building import EdgeKind, Flow, PlanBuilder, Point, SentSide, StageDraft
from asyncmr.plan.graph import FromShuffle, PlannedEdge
from asyncmr.plan.nodes import Node
from asyncmr.task.joining.key_checks import CompareKeyTypes, NoteKeyTypes
from asyncmr.task.joining.one_key import KINDS, JoinKind
from asyncmr.task.joining.operators import BroadcastJoin, MergeJoin
from asyncmr.task.operators.keying import KeyBy
from asyncmr.task.origin import Origin
from asyncmr.task.selectors import Selection, Selector
from asyncmr.task.sinks.shuffling import ShuffleSink
from asyncmr.task.sources.shuffled import ShuffleSource

# Even a compressed file of this size mostly fits a join's share of the default budget.
BROADCAST_BYTES = 4 * 2**20
# The joins of a stage share its budget, so a long chain of them is cut into several stages.
_MAX_EDGES_OF_A_STAGE = 6


@dataclass(frozen=True, slots=True)
class _JoinSide:
    """One side of a join. `keeps_lone` is whether its rows are in the result even if they match nothing."""

    name: str
    flow: Flow
    keying: KeyBy
    keeps_lone: bool

    @property
    def is_right(self) -> bool:
        return self.name == "right"

    @property
    def is_small(self) -> bool:
        return self.flow.input_bytes is not None and self.flow.input_bytes <= BROADCAST_BYTES

    @property
    def is_partitioned(self) -> bool:
        return self.flow.partitioned_by == self.keying.key


@dataclass(frozen=True, eq=False)
class JoinNode(Node):
    left_key: Selector
    right_key: Selector
    kind: JoinKind

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        origin, kind = self.origin, self.kind
        left_keying = KeyBy(origin, self.left_key, Selector())
        right_keying = KeyBy(origin, self.right_key, Selector() if kind.gives_pairs else None)
        left = _JoinSide("left", flows[0], left_keying, kind.keeps_lone_left)
        right = _JoinSide("right", flows[1], right_keying, kind.keeps_lone_right)
        points, is_in_hash_order = _JoinPlanner(builder, self, left, right).plan()
        if kind.gives_pairs:
            return Flow(points)
        return Flow(
            points, self.left_key if is_in_hash_order else left.flow.partitioned_by, flows[0].input_bytes
        )


class _JoinPlanner:
    def __init__(self, builder: PlanBuilder, join: JoinNode, left: _JoinSide, right: _JoinSide) -> None:
        self._builder, self._kind, self._origin = builder, join.kind, join.origin
        self._left, self._right = left, right
        self._summaries = {side.name: builder.new_summary() for side in (left, right)}
        self._checking = builder.stage(
            self._comparing(), FromShuffle(1), "check that the keys' types can match"
        )
        self._checking.counted = False

    def plan(self) -> tuple[tuple[Point, ...], bool]:
        """Where the result is, and whether it was merged."""
        ways = [(self._left, self._right), (self._right, self._left)]
        for staying, moving in ways:
            # A few tasks that were meant for a small side should not get all of a large one.
            if staying.is_partitioned and (moving.is_small or not staying.is_small):
                return (self._merge_in_place(staying, moving),), True
        for staying, moving in ways:
            # No one task could tell that a broadcast row has matched nothing, or has matched already.
            if moving.is_small and not moving.keeps_lone and (moving.is_right or self._kind.gives_pairs):
                return tuple(self._broadcast(staying, moving, point) for point in staying.flow.points), False
        return (self._shuffle_both(),), True

    def _merge_in_place(self, staying: _JoinSide, moving: _JoinSide) -> Point:
        (point,) = staying.flow.points
        point = self._ready_for(point, moving)
        if isinstance(point.stage.tasks, FromShuffle) and not moving.is_small:
            point.stage.tasks = structs.replace(point.stage.tasks, shrinks=False)
        merging = MergeJoin(self._kind, self._send(moving, point.stage), staying.is_right, self._origin)
        label = f"{self._origin.call}: merge, with no shuffle of the {staying.name} side: it is partitioned"
        return self._builder.add(self._keyed(staying, point), merging, label)

    def _broadcast(self, staying: _JoinSide, moving: _JoinSide, point: Point) -> Point:
        point = self._ready_for(point, moving)
        kind = JoinKind(keeps_lone_left=staying.keeps_lone) if staying.is_right else self._kind
        looking_up = BroadcastJoin(kind, self._send(moving, point.stage, "broadcast"), staying.is_right)
        label = f"{self._origin.call}: look up in the broadcast {moving.name} side"
        return self._builder.add(self._keyed(staying, point), looking_up, label)

    def _shuffle_both(self) -> Point:
        source = ShuffleSource(edges=len(self._left.flow.points), in_hash_order=True)
        stage = self._builder.stage(source, FromShuffle(), "sort both sides by key")
        self._send(self._left, stage)
        merging = MergeJoin(self._kind, self._send(self._right, stage), is_right=False, origin=self._origin)
        return self._builder.add(stage.root, merging, f"{self._origin.call}: merge")

    def _ready_for(self, point: Point, moving: _JoinSide) -> Point:
        """The point itself, or its records in a later stage if its own cannot wait for the other side."""
        builder, stage = self._builder, point.stage
        if any(builder.descends_from(each.stage, stage) for each in moving.flow.points):
            return builder.stored(point, f"keep, until the {moving.name} side is known")
        if sum(edge.kind != "summary" for edge in stage.edges) >= _MAX_EDGES_OF_A_STAGE:
            return builder.stored(point, "keep, to leave memory for more joins")
        return builder.with_room(point)

    def _send(self, side: _JoinSide, to: StageDraft, kind: EdgeKind = "partition") -> tuple[int, ...]:
        """Returns the places of the new edges. A side of many joins, as in a loop, is sent only once."""
        builder, points = self._builder, side.flow.points
        # Stages that share a shuffle need the same number of tasks, so that number must still be open.
        can_share = kind == "broadcast" or (isinstance(to.tasks, FromShuffle) and to.tasks.reducers is None)
        earlier = builder.sent.setdefault(points, []) if can_share else []
        form = kind, side.keying.key, side.keying.value, side.keeps_lone
        for sent in earlier:
            if sent.form == form:
                self._summaries[side.name] = sent.summary
                self._checking.code = self._comparing()
                for point in points:
                    self._check_keys_of(point.stage)
                return tuple(builder.add_edge(to, shuffle) for shuffle in sent.shuffles)
        how = "broadcast" if kind == "broadcast" else f"shuffle by {str(side.keying.key) or 'the record'}"
        label = f"{how}, as the {side.name} side"
        edges = tuple(
            builder.connect(self._keyed(side, each), ShuffleSink, to, label, kind) for each in points
        )
        earlier.append(SentSide(form, tuple(to.edges[edge] for edge in edges), self._summaries[side.name]))
        return edges

    def _keyed(self, side: _JoinSide, point: Point) -> Point:
        self._check_keys_of(point.stage)
        noting = NoteKeyTypes(self._summaries[side.name], drops_none=not side.keeps_lone)
        return self._builder.add(self._builder.add(point, side.keying, ""), noting, "")

    def _check_keys_of(self, stage: StageDraft) -> None:
        if (edge := PlannedEdge(stage.id, "summary")) not in self._checking.edges:
            self._builder.add_edge(self._checking, edge)

    def _comparing(self) -> CompareKeyTypes:
        return CompareKeyTypes(self._origin, self._summaries["left"], self._summaries["right"])


def join(left: Node, right: Node, on: Selection, right_on: Selection, how: str) -> Node:
    if not isinstance(how, str) or how not in KINDS:
        raise UsageError(f"how= is one of {', '.join(map(repr, KINDS))}, not {how!r:.100}")
    left_key = Selector.of(on, "the key of join")
    right_key = left_key if right_on is None else Selector.of(right_on, "right_on=")
    are_lists = left_key.gives_tuple and right_key.gives_tuple
    if are_lists and len(left_key.fields) != len(right_key.fields):
        raise UsageError(
            f"the keys {left_key} and {right_key} could never be equal: give as many fields of each"
        )
    if (
        not are_lists and len(left_key.fields) == len(right_key.fields) == 1
    ):  # As in on="id", right_on=["id"].
        left_key, right_key = Selector(fields=left_key.fields), Selector(fields=right_key.fields)
    arguments = [str(left_key), "" if right_key == left_key else str(right_key), f"how={how!r}"]
    origin = Origin.of_caller(f"join({', '.join(filter(None, arguments))})")
    return JoinNode((left, right), origin, left_key, right_key, KINDS[how])
