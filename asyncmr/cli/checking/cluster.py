"""A cluster that checks each step on a sample instead of running it, and writes only to its own folder.

A *step* is one job, or one action on datasets.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from asyncmr.api.cluster import Cluster
from asyncmr.api.computable import Computable, What
from asyncmr.api.dataset_plan import by_name
from asyncmr.api.job import Job
from asyncmr.api.job_plan import Inputs, inputs_of
from asyncmr.cli.checking.findings import Finding, Mistake
from asyncmr.cli.checking.graphs import Placeholder, inputs_of_source, replaced, takers_of
from asyncmr.cli.checking.pipeline import NodeRecords, SampledPipeline, functions_of
from asyncmr.cli.checking.sample import Item, Reading, take_sample
from asyncmr.cli.checking.step import check_step, map_names
from asyncmr.cli.checking.trials import Lab, Trial
from asyncmr.client.sequential import Sequential
from asyncmr.errors import UsageError
from asyncmr.formats.hive.reading import reads_tables
from asyncmr.formats.pairs import Pairs
from asyncmr.plan.inputs import ListedInput
from asyncmr.plan.nodes import Node, with_ancestors
from asyncmr.plan.nodes.narrow import Narrow
from asyncmr.plan.nodes.reading import Persist, PersistKey, Read
from asyncmr.plan.options import Keywords, PathName
from asyncmr.plan.result import Result
from asyncmr.storage import absolute
from asyncmr.task.context import PerSlot
from asyncmr.task.functions import function_name
from asyncmr.task.operators.batching import MapBatchesOfDataset
from asyncmr.units import counted

# A loop's first round often starts from values that are all alike, so the second is checked too.
_ROUNDS_CHECKED = 2


class _Idle(Sequential):
    """The checking cluster's own engine runs nothing, so it needs no scratch folder."""

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass


class CheckingCluster(Cluster):
    """`report` is called with each line of progress, and each finding as it is made."""

    def __init__(self, lab: Lab, sample_records: int, report: Callable[[str], None]) -> None:
        super().__init__(_Idle(), lab.options, lab.context)
        self._lab, self._sample_records, self._report = lab, sample_records, report
        self._rounds = Counter[object]()  # By what identifies a job or an operator in a loop.
        self._reported: set[tuple[object, Mistake, str]] = set()
        self._outputs: dict[str, str] = {}  # Where each output that a step named really went.
        self._persisted = WeakKeyDictionary[PersistKey, NodeRecords]()
        self.steps = self.sampled_records = self.findings = 0

    async def run(
        self, job: Job[Any, Any], inputs: Inputs, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        if not isinstance(job, Job):
            raise UsageError(f"run() needs an mr.Job first, not {job!r:.100}")
        lab, writing = self._begin_step(keywords, output)
        given = inputs_of(job, inputs)
        listed = [replace(each.listed, origin=self._redirected(each.listed.origin)) for each in given]
        feeds = [Reading(its.readers[0], each.map) for its, each in zip(listed, given, strict=True)]
        batched = [job.map_batches is not None and each.map is None for each in given]
        items = [item for sample in self._samples(listed, batched) for item in sample]
        halves = [items[: len(items) // 2], items[len(items) // 2 :]]
        whole = job if output is not None else replace(job, write=Pairs())
        result = writing.result(Trial(whole, feeds, halves), self._output_for(output))
        functions = [feed.map for feed in feeds] + [job.map, job.map_split, job.map_batches, job.reduce]
        identity = frozenset(map(_identity, [*functions, job.combine, job.partition]))
        if self._is_early_round(identity) and items:
            names = [*map_names(job, feeds), *([function_name(job.reduce)] if job.reduce else [])]
            self._report(
                f"Step {self.steps} ({job.name or ', '.join(names)}): {counted(len(items), 'record')}"
            )
            self._note(identity, check_step(lab, job, feeds, items, is_final=output is not None))
        return result

    async def compute(
        self, what: What, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        named = by_name(what)
        lab, writing = self._begin_step(keywords, output)
        ends, known = self._from_persisted([each.node for each in named.values()])
        nodes = with_ancestors(ends)
        known |= self._sample_sources(
            [each for each in nodes if not (each.parents or each in known)], nodes, ends
        )
        count = sum(len(records.items) for records in known.values())
        pipeline = SampledPipeline(lab, ends, known, is_final=output is not None)
        for node in nodes:
            if isinstance(node, Persist):
                self._persisted[node.key] = pipeline.records(node)
        sampled = {
            name: Computable(node, Pairs() if output is None else named[name].writer)
            for name, node in zip(named, pipeline.on_sample(ends), strict=True)
        }
        result = writing.computed(sampled.get("", sampled), self._output_for(output))
        operators = [(node, (node.origin, *map(_identity, functions_of(node)))) for node in nodes]
        due = [(node, its) for node, its in operators if functions_of(node) and self._is_early_round(its)]
        if count and (due or self.steps == 1):
            names = ", ".join(name or each.node.origin.call for name, each in named.items())
            self._report(f"Step {self.steps} ({names}): {counted(count, 'record')}")
        for node, identity in due:
            self._note(identity, pipeline.check(node))
        return result

    def _begin_step(self, keywords: Keywords, output: PathName | None) -> tuple[Lab, Lab]:
        """Two labs: one for the step's trials, and one for running it whole with the user's options."""
        self.steps += 1
        # All goes to new folders of the lab's, which have no partitions to keep.
        options = replace(self._lab.options.updated(keywords), overwrite_partitions=False, temp_dir=None)
        lab = replace(self._lab, options=replace(options, single_file=False))
        return lab, lab if output is None else replace(lab, options=options)

    def _is_early_round(self, identity: object) -> bool:
        self._rounds[identity] += 1
        return self._rounds[identity] <= _ROUNDS_CHECKED

    def _note(self, identity: object, findings: Iterable[Finding | str | None]) -> None:
        """A mistake that a loop repeats is reported once."""
        for finding in filter(None, findings):
            if isinstance(finding, str):
                self._report(finding)
            elif (mark := (identity, finding.mistake, finding.function)) not in self._reported:
                self._reported.add(mark)
                self.findings += 1
                self._report(f"\n{finding}\n")

    def _from_persisted(self, ends: list[Node]) -> tuple[list[Node], dict[Node, NodeRecords]]:
        """The graph without what led to the nodes that earlier steps have persisted, and their records."""
        placeholders: dict[Node, Node] = {}
        records = {}
        for node in with_ancestors(ends):
            if isinstance(node, Persist) and node.key in self._persisted:
                placeholders[node] = Placeholder((), node.origin)
                records[placeholders[node]] = self._persisted[node.key]
        ends = replaced(ends, placeholders)
        return ends, {node: records[node] for node in with_ancestors(ends) if node in records}

    def _sample_sources(
        self, sources: list[Node], nodes: list[Node], ends: list[Node]
    ) -> dict[Node, NodeRecords]:
        takers, found = takers_of(nodes), {}
        for source in sources:
            readable = source
            if isinstance(source, Read):
                readable = replace(source, inputs=tuple(map(self._redirected, source.inputs)))
            listed = inputs_of_source(readable)
            # A table's own batches have the types of its file, which its records would not show.
            batched = source not in ends and all(map(_takes_arrow, takers[source]))
            batched = batched and all(reads_tables(each.reader) for each in listed)
            samples = self._samples(listed, [batched] * len(listed))
            items = [item for sample in samples for item in sample]
            found[source] = NodeRecords(items, [Reading(each.readers[0]) for each in listed])
        return found

    def _samples(self, inputs: Sequence[ListedInput], batched: Sequence[bool]) -> list[list[Item]]:
        """A sample of each input.

        An earlier step's output is already made from a sample. It is taken whole, since its records may
        depend on each other.
        """
        given = sum(not self._is_own(each.name) for each in inputs)
        counts = [None if self._is_own(each.name) else -(-self._sample_records // given) for each in inputs]
        samples = self._lab.isolated(
            lambda: [take_sample(each, feed, batched[feed], counts[feed]) for feed, each in enumerate(inputs)]
        )
        self.sampled_records += sum(
            len(sample) for sample, count in zip(samples, counts, strict=True) if count
        )
        return samples

    def _output_for(self, output: PathName | None) -> str:
        own = f"{self._lab.folder}/step-{self.steps}"
        if output is None:
            return own
        path = absolute(output)
        return path if self._is_own(path) else self._outputs.setdefault(path, own)

    def _redirected[T](self, origin: T) -> T | str:
        """A step that reads what an earlier one wrote finds it where it really went."""
        if isinstance(origin, str):
            path = absolute(origin)
            for asked, own in self._outputs.items():
                if f"{path}/".startswith(f"{asked}/"):
                    return own + path.removeprefix(asked)
        return origin

    def _is_own(self, path: str) -> bool:
        return path.startswith(self._lab.folder + os.sep)


def _takes_arrow(node: Node) -> bool:
    operator = node.operator if isinstance(node, Narrow) else None
    return isinstance(operator, MapBatchesOfDataset) and operator.format != "list"


def _identity(function: Any) -> object:
    """The same for each round of a loop, which makes its closures anew."""
    while isinstance(function, partial | PerSlot):
        function = function.func if isinstance(function, partial) else function.factory
    return getattr(function, "__code__", None) or function_name(function)
