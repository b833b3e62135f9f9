"""A cluster that checks each job on a sample instead of running it, and writes only to its own folder."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from asyncmr.api.cluster import Cluster
from asyncmr.api.job import Job
from asyncmr.api.job_plan import Inputs, JobInput, inputs_of
from asyncmr.cli.checking.findings import Finding
from asyncmr.cli.checking.sample import Item, Reading, take_sample
from asyncmr.cli.checking.step import check_step, map_names
from asyncmr.cli.checking.trials import Lab, Trial
from asyncmr.client.sequential import Sequential
from asyncmr.errors import UsageError
from asyncmr.formats.pairs import Pairs
from asyncmr.plan.options import Keywords, PathName
from asyncmr.plan.result import Result
from asyncmr.storage import absolute
from asyncmr.task.functions import function_name

# A loop's first round often starts from values that are all alike; its third shows nothing new.
_ROUNDS_CHECKED = 2


class CheckingCluster(Cluster):
    """`report` hears what is being done, and each finding as it is made."""

    def __init__(self, lab: Lab, sample_records: int, report: Callable[[str], None]) -> None:
        super().__init__(Sequential(), lab.options, lab.host)
        self._lab, self._sample_records, self._report = lab, sample_records, report
        self._rounds = Counter[object]()
        self._outputs: dict[str, str] = {}
        self._seen: set[tuple[object, str]] = set()
        self.steps = self.sampled_records = self.findings = 0

    async def run(
        self, job: Job[Any, Any], inputs: Inputs, output: PathName | None = None, **keywords: Unpack[Keywords]
    ) -> Result:
        if not isinstance(job, Job):
            raise UsageError(f"run() needs an mr.Job first, not {job!r:.100}")
        self.steps += 1
        # Trials write to folders of their own, which hold nothing to keep.
        options = replace(self._lab.options.updated(keywords), overwrite_partitions=False)
        lab = replace(self._lab, options=replace(options, single_file=False))
        sources = [self._redirected(source) for source in inputs_of(job, inputs)]
        feeds = [Reading(each.listed.readers[0], each.map) for each in sources]
        items = self._sample(job, sources)
        halves = [items[: len(items) // 2], items[len(items) // 2 :]]
        whole = job if output is not None else replace(job, write=Pairs())
        writing = lab if output is None else replace(lab, options=options)
        result = writing.result(Trial(whole, feeds, halves), self._output_for(output))
        functions = [feed.map for feed in feeds] + [job.map, job.map_split, job.map_batches, job.reduce]
        kind = frozenset(map(_identity, [*functions, job.combine, job.partition]))
        self._rounds[kind] += 1
        if items and self._rounds[kind] <= _ROUNDS_CHECKED:
            names = [*map_names(job, feeds), *([function_name(job.reduce)] if job.reduce else [])]
            count = f"{len(items):,} record{'s' * (len(items) != 1)}"
            self._report(f"Step {self.steps} ({job.name or ', '.join(names)}): {count}")
            for finding in filter(None, check_step(lab, job, feeds, items, is_final=output is not None)):
                self._note(kind, finding)
        return result

    def _note(self, kind: object, finding: Finding | str) -> None:
        if isinstance(finding, str):
            self._report(finding)
        elif (mark := (kind, finding.title.partition(":")[0])) not in self._seen:
            self._seen.add(mark)
            self.findings += 1
            self._report(f"\n{finding}\n")

    def _sample(self, job: Job[Any, Any], sources: Sequence[JobInput]) -> list[Item]:
        """What earlier steps made of a sample is taken whole, since its records may need each other."""
        given = sum(not self._is_own(source.listed.name) for source in sources)
        counts = [
            None if self._is_own(each.listed.name) else -(-self._sample_records // given) for each in sources
        ]
        samples = self._lab.isolated(
            lambda: [take_sample(job, source, feed, counts[feed]) for feed, source in enumerate(sources)]
        )
        self.sampled_records += sum(
            len(sample) for sample, count in zip(samples, counts, strict=True) if count
        )
        return [item for sample in samples for item in sample]

    def _output_for(self, output: PathName | None) -> str:
        own = f"{self._lab.folder}/step-{self.steps}"
        if output is None:
            return own
        path = absolute(output)
        return path if self._is_own(path) else self._outputs.setdefault(path, own)

    def _redirected(self, source: JobInput) -> JobInput:
        """A step that reads what an earlier one wrote finds it where it really went."""
        if isinstance(source.listed.origin, str):
            path = absolute(source.listed.origin)
            for asked, own in self._outputs.items():
                if f"{path}/".startswith(f"{asked}/"):
                    return replace(
                        source, listed=replace(source.listed, origin=own + path.removeprefix(asked))
                    )
        return source

    def _is_own(self, path: str) -> bool:
        return path.startswith(self._lab.folder + os.sep)


def _identity(function: Any) -> object:
    """The same for each round of a loop, which makes its closures anew."""
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__code__", None) or function_name(function)
