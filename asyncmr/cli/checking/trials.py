"""Runs a job or datasets on chosen records, each time in a fresh process and through the real shuffle."""

import os
import pickle
import sys
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.api.cluster import Cluster, CommandContext, run_here
from asyncmr.api.computable import Computable, What
from asyncmr.api.job import Job
from asyncmr.cli.checking.graphs import Subgraph, replaced
from asyncmr.cli.checking.isolation import isolated
from asyncmr.cli.checking.replay import replay_inputs, replay_node
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.client.sequential import Sequential
from asyncmr.client.shipping import Shipper
from asyncmr.errors import AsyncmrError
from asyncmr.formats.pairs import Pairs
from asyncmr.plan.nodes import Node
from asyncmr.plan.nodes.narrow import union
from asyncmr.plan.options import Options
from asyncmr.plan.result import Result
from asyncmr.task.origin import Origin
from asyncmr.task.program import UserParts

PAIRS = (Reading(Pairs()),)
"""The feeds for items that come from no file, such as the pairs that a map has given."""


@dataclass(frozen=True, slots=True)
class Failure:
    """A trial's error, in place of its records."""

    message: str


type Answer = list[Any] | Failure
type Work = Job[Any, Any] | Subgraph


@dataclass(frozen=True, slots=True)
class Trial:
    """`work` with its input: a list of items for each task. A `Subgraph` takes them all as one task."""

    work: Work
    feeds: Sequence[Reading]
    tasks: Sequence[Sequence[Item]]

    def user_parts(self) -> UserParts:
        return ()


@dataclass(frozen=True, slots=True)
class Lab:
    """Where trials run. `folder` is temporary, and holds all that they write."""

    folder: str
    context: CommandContext
    options: Options

    def __post_init__(self) -> None:
        Path(self._stand_in).touch()
        pa.array(np.zeros(1))  # Arrow imports much on its first use, which each fork would do again.

    def isolated[T](self, work: Callable[[], T]) -> T:
        return isolated(work, self.options.task_timeout)

    def result(self, trial: Trial, output: str) -> Result:
        """Run the job as it is, with its own writer. Raises what a real run would."""
        return self.isolated(lambda: self._run(trial, output, self.options))

    def computed(self, what: What, output: str) -> Result:
        """The same for datasets, whose sources have come from `source`."""
        return self.isolated(lambda: self._on_cluster(self.options, lambda it: it.compute(what, output)))

    def source(self, items: Sequence[Item], feeds: Sequence[Reading], origin: Origin) -> Node:
        return replay_node(items, feeds, self._stand_in, origin)

    def records(self, node: Node) -> list[Any]:
        """Those of a dataset whose sources have come from `source`. Raises what a real run would."""
        with TemporaryDirectory(dir=self.folder) as output:
            return self.isolated(lambda: self._records_of([node], output))

    def answer(self, trial: Trial, *, repeated: bool = False, reimported: bool = False) -> Answer:
        """The records that the trial's work gives.

        If `repeated`, they are those of a second run in the same process. If `reimported`, the user's
        local modules are imported anew, as on another worker.
        """

        def run(output: str) -> list[Any]:
            chosen = self._reimported(trial) if reimported else trial
            if repeated:
                self._records_of_trial(chosen, output)
            return self._records_of_trial(chosen, output)

        try:
            with TemporaryDirectory(dir=self.folder) as output:
                return self.isolated(partial(run, output))
        except AsyncmrError as error:
            return Failure(str(error))

    def reduced(self, job: Job[Any, Any], pairs: list[Any]) -> Answer:
        """What a job with no map gives for these pairs, without its combiner."""
        return self.answer(Trial(replace(job, combine=None), PAIRS, [list(map(Item, pairs))]))

    @property
    def _stand_in(self) -> str:
        return f"{self.folder}/sample"

    def _records_of_trial(self, trial: Trial, output: str) -> list[Any]:
        if isinstance(work := trial.work, Subgraph):
            items = [item for task in _copied(trial.tasks) for item in task]
            source = self.source(items, trial.feeds, work.start.origin)
            return self._records_of(replaced(work.ends, {work.start: source}), output)
        options = replace(self.options, overwrite=True, reducers=1)
        return list(self._run(replace(trial, work=replace(work, write=Pairs())), output, options).records())

    def _records_of(self, nodes: Sequence[Node], output: str) -> list[Any]:
        """Those of all the nodes, end to end."""
        options = replace(self.options, overwrite=True, maps=1, reducers=1)
        together = Computable(nodes[0] if len(nodes) == 1 else union(nodes), Pairs())
        return list(self._on_cluster(options, lambda it: it.compute(together, output)).records())

    def _run(self, trial: Trial, output: str, options: Options) -> Result:
        job = trial.work
        assert isinstance(job, Job)
        inputs, maps = replay_inputs(_copied(trial.tasks), trial.feeds, self._stand_in)
        return self._on_cluster(replace(options, maps=maps), lambda it: it.run(job, inputs, output))

    def _on_cluster(self, options: Options, step: Callable[[Cluster], Awaitable[Result]]) -> Result:
        os.environ["ASYNCMR_SCRATCH_DIR"] = f"{self.folder}/scratch"

        async def run() -> Result:
            async with Cluster(Sequential(), options, self.context) as cluster:
                cluster.keeps_records = False
                return await step(cluster)

        return run_here(run())

    def _reimported(self, trial: Trial) -> Trial:
        """The trial as a worker would load it: from its pickle, with the user's modules imported anew."""
        code = Shipper(self.context.job_module).pack(Trial(trial.work, trial.feeds, []), [])
        files = (name.removesuffix(".py") for name in code.files if name.endswith(".py"))
        modules = {name.removesuffix("/__init__").replace("/", ".") for name in files} - {
            self.context.job_module
        }
        if not modules:
            return trial
        tasks = pickle.dumps(trial.tasks)
        for name in modules:
            sys.modules.pop(name, None)
        program: Trial = pickle.loads(code.program).program
        return Trial(program.work, program.feeds, pickle.loads(tasks))


def _copied(tasks: Sequence[Sequence[Item]]) -> list[list[Item]]:
    """A map may change the record that it is given, and a record that comes again must be as it was."""
    return [
        [item if item.is_batch else replace(item, record=deepcopy(item.record)) for item in task]
        for task in tasks
    ]
