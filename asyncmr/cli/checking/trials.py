"""Runs a job on chosen records, each time in a fresh process and through the real shuffle."""

import os
import pickle
import shutil
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from tempfile import mkdtemp
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from asyncmr.api.cluster import Cluster, CommandContext, run_here
from asyncmr.api.job import Job
from asyncmr.cli.checking.isolation import isolated
from asyncmr.cli.checking.replay import replay_inputs
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.client.sequential import Sequential
from asyncmr.client.shipping import Shipper
from asyncmr.errors import AsyncmrError
from asyncmr.formats.pairs import Pairs
from asyncmr.plan.options import Options
from asyncmr.plan.result import Result
from asyncmr.task.program import UserParts

T = TypeVar("T")

PAIRS = (Reading(Pairs()),)
"""The feeds of a job whose records are pairs already."""


@dataclass(frozen=True, slots=True)
class Failure:
    message: str


Answer: TypeAlias = list[Any] | Failure


@dataclass(frozen=True, slots=True)
class Trial:
    """A job with its input, as a list of items for each map task."""

    job: Job[Any, Any]
    feeds: Sequence[Reading]
    tasks: Sequence[Sequence[Item]]

    def user_parts(self) -> UserParts:
        return ()


@dataclass(frozen=True, slots=True)
class Lab:
    """Where trials run. `folder` is temporary, and holds all that they write."""

    folder: str
    host: CommandContext
    options: Options

    def __post_init__(self) -> None:
        pa.array(np.zeros(1))  # Arrow imports much on its first use, which each fork would do again.

    def isolated(self, work: Callable[[], T]) -> T:
        return isolated(work, self.options.task_timeout)

    def result(self, trial: Trial, output: str) -> Result:
        """Run the job as it is, with its own writer. Raises what a real run would."""
        return self.isolated(lambda: self._run(trial, output, self.options))

    def answer(self, trial: Trial, *, repeated: bool = False, reimported: bool = False) -> Answer:
        """The records that the job yields.

        If `repeated`, they are those of a second run in the same process. If `reimported`, the job's
        local modules are imported anew, as on another worker.
        """
        output = mkdtemp(dir=self.folder)

        def work() -> list[Any]:
            chosen = self._reimported(trial) if reimported else trial
            chosen = replace(chosen, job=replace(chosen.job, write=Pairs()))
            options = replace(self.options, overwrite=True, reducers=1)
            if repeated:
                self._run(chosen, output, options)
            return list(self._run(chosen, output, options).records())

        try:
            return self.isolated(work)
        except AsyncmrError as error:
            return Failure(str(error))
        finally:
            shutil.rmtree(output, ignore_errors=True)

    def reduced(self, job: Job[Any, Any], pairs: list[Any]) -> Answer:
        """What a job with no map gives for these pairs, without its combiner."""
        return self.answer(Trial(replace(job, combine=None), PAIRS, [list(map(Item, pairs))]))

    def _run(self, trial: Trial, output: str, options: Options) -> Result:
        os.environ["ASYNCMR_SCRATCH_DIR"] = f"{self.folder}/scratch"
        with open(stand_in := f"{self.folder}/sample", "ab"):
            inputs, maps = replay_inputs(_copied(trial.tasks), trial.feeds, stand_in)

        async def run() -> Result:
            async with Cluster(Sequential(), replace(options, maps=maps), self.host) as cluster:
                return await cluster.run(trial.job, inputs, output)

        return run_here(run())

    def _reimported(self, trial: Trial) -> Trial:
        code = Shipper(self.host.job_module).pack(Trial(trial.job, trial.feeds, []), [])
        files = (name.removesuffix(".py") for name in code.files if name.endswith(".py"))
        modules = {name.removesuffix("/__init__").replace("/", ".") for name in files} - {
            self.host.job_module
        }
        if not modules:
            return trial
        tasks = pickle.dumps(trial.tasks)
        for name in modules:
            sys.modules.pop(name, None)
        program: Trial = pickle.loads(code.program).program
        return Trial(program.job, program.feeds, pickle.loads(tasks))


def _copied(tasks: Sequence[Sequence[Item]]) -> list[list[Item]]:
    """A map may change the record that it is given, and a record that comes again must be as it was."""
    return [
        [item if item.is_batch else replace(item, record=deepcopy(item.record)) for item in task]
        for task in tasks
    ]
