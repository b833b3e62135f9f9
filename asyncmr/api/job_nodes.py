"""An `mr.Job` as part of a dataset. It is fused with the operators before its map and after its reduce."""

from dataclasses import dataclass, replace
from typing import Any

from asyncmr.api.job import Job, by_range
from asyncmr.api.job_plan import functions_of
from asyncmr.errors import UsageError
from asyncmr.plan.building import Flow, Needs, PlanBuilder
from asyncmr.plan.declared import Reuse
from asyncmr.plan.graph import FromShuffle
from asyncmr.plan.nodes import Node, narrow
from asyncmr.plan.nodes.ranges import shuffle_by_range
from asyncmr.shuffle import reducers
from asyncmr.task.functions import function_name
from asyncmr.task.job_code import batches_of, shuffle_of
from asyncmr.task.operators.grouping import ReduceGroups
from asyncmr.task.operators.pairing import AsPairs
from asyncmr.task.origin import Origin


@dataclass(frozen=True, eq=False)
class JobReduce(Node):
    """A job's own order depends on its number of reducers, and a dataset's must not.

    So if the job leaves both that number and the partitioning open, its keys come in hash order.
    """

    job: Job[Any, Any]

    def lower(self, builder: PlanBuilder, *flows: Flow) -> Flow:
        pairs, job = builder.apply(flows[0], AsPairs(self.origin), ""), self.job
        assert job.reduce is not None
        sink, source, on_columns = shuffle_of(functions_of(job))
        sink = replace(sink, origin=self.origin)
        is_built_in = isinstance(job.reduce, reducers.Fold) or job.reduce is reducers.values
        reduce = on_columns if is_built_in else ReduceGroups(self.origin, job.reduce, job.concurrency)
        in_hash_order = job.partition is None and job.reducers is None
        source = replace(source, edges=len(pairs.points), in_hash_order=in_hash_order)
        stage = builder.stage(source, FromShuffle(job.reducers, sink.combiner is not None), "group by key")
        label = "shuffle by ranges of the key" if job.partition is by_range else "shuffle by the key"
        if sink.combiner is not None:
            label = f"combine first, then {label}"
        if job.partition is by_range:
            shuffle_by_range(builder, pairs, sink, stage, label)
        else:
            for point in pairs.points:
                builder.connect(point, lambda shuffle: replace(sink, shuffle=shuffle), stage, label)
        return Flow((builder.add(stage.root, reduce, self.origin.call),))


def apply_job(parent: Node, job: Job[Any, Any]) -> Node:
    if not isinstance(job, Job):
        raise UsageError(f"apply needs an mr.Job, not {job!r:.100}: for a function, use map or flat_map")
    node = parent
    if job.map is not None:
        node = narrow.flat_map(node, job.map, job.concurrency, Needs(), of_job=_origin("map", job.map))
    elif job.map_split is not None:
        node = narrow.map_split(node, job.map_split, of_job=_origin("map_split", job.map_split))
    elif job.map_batches is not None:
        node = narrow.job_batches(
            node, batches_of(functions_of(job)), _origin("map_batches", job.map_batches)
        )
    reuse = Reuse(depends_on=job.depends_on, cache=job.cache)
    node = node if node is parent else node.declaring(reuse)
    if job.reduce is None:
        return node
    return JobReduce((node,), _origin("reduce", job.reduce), job).declaring(reuse)


def _origin(role: str, function: object) -> Origin:
    return Origin.of_caller(f"apply({role}={function_name(function)})")
