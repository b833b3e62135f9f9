"""The work of a lookup task: it finds the stages of which every task has a valid entry.

A stage's keys follow from the entries of the stages that it reads, so no shuffle file is opened. Only the
outputs are copied, since the job has to commit those.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat

from msgspec.structs import replace

from asyncmr.storage import is_served, is_url
from asyncmr.storage.cache import CacheFolder, DamagedEntry
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.caching import restoring
from asyncmr.task.caching.attempts import why_invalid
from asyncmr.task.caching.entries import CacheEntry, read_entry
from asyncmr.task.caching.shapes import StageSinks, TaskShape, digest_of_content, shape_of
from asyncmr.task.observing import Checker
from asyncmr.task.program import Work
from asyncmr.wire.attempts import Outcome, sum_of_digests
from asyncmr.wire.execution import Finished
from asyncmr.wire.lookup import FoundOutcomes, Lookup
from asyncmr.wire.messages import MAX_REQUEST_BYTES, pack, unpack
from asyncmr.wire.stages import Edge, StageSpec

_THREADS = 16  # For a store across a network. On a disk they only wait for each other.


@dataclass(frozen=True)
class _WholeStage:
    """A stage's entries, by task, and what their tasks would leave for later stages."""

    shapes: list[TaskShape]
    entries: list[CacheEntry]

    @cached_property
    def shuffled(self) -> list[Outcome]:
        return list(map(restoring.shuffle_outcome, self.entries, self.shapes))

    @cached_property
    def digest(self) -> int:
        return sum_of_digests(enumerate(outcome.digest for outcome in self.shuffled))

    def content(self, edge: Edge, task: int) -> str:
        """The digest of what the task numbered `task` of a later stage would get over the edge."""
        if edge.kind == "summary":
            return self._summaries
        return digest_of_content(self._checksums[edge.partition_of(task)])

    @cached_property
    def _summaries(self) -> str:
        return digest_of_content([outcome.summary for outcome in self.shuffled])

    @cached_property
    def _checksums(self) -> dict[int, list[int]]:
        by_partition = defaultdict(list)
        for shape, entry in zip(self.shapes, self.entries, strict=True):
            for segment in entry.segments:
                partition = shape.first_partitions[segment.shuffle] + segment.partition
                by_partition[partition].append(segment.extent.checksum)
        return by_partition


def look_up(attempt: RunningAttempt, work_of: Callable[[int], Work]) -> Finished:
    """`work_of` gives the code of the stage with a given number."""
    found: FoundOutcomes = []
    room_bytes = MAX_REQUEST_BYTES // 4
    place = attempt.run.settings.cache
    assert place is not None
    is_distant = any(is_url(path) or is_served(path) for path in (place.path, attempt.run.output))
    with attempt.doing("reading"), ThreadPoolExecutor(_THREADS if is_distant else 1) as threads:
        for outcomes in _Search(attempt, threads).stages(work_of):
            if (room_bytes := room_bytes - len(pack(outcomes))) < 0:
                break  # The other stages' tasks will find their entries themselves.
            found += outcomes
    staged = (file for _, _, outcome in found for file in outcome.files)
    # As its own files, so that the worker flushes them to disk.
    return Finished(Outcome("done", summary=pack(found), side_files=tuple(staged)))


class _Search:
    def __init__(self, attempt: RunningAttempt, threads: Executor) -> None:
        run = attempt.run
        assert run.settings.cache is not None
        self._attempt, self._threads = attempt, threads
        self._cache, self._checker = CacheFolder(run.settings.cache.path), Checker(run)
        self._plan: Lookup = unpack(run.assignment.splits, Lookup)
        self._whole: dict[int, _WholeStage] = {}
        self._skipped = 0

    def stages(self, work_of: Callable[[int], Work]) -> Iterator[FoundOutcomes]:
        for number, spec in enumerate(self._plan.stages):
            if not (spec.caching and spec.caching.code and all(e.source in self._whole for e in spec.edges)):
                continue
            with suppress(DamagedEntry):
                if stage := self._find(self._shapes(number, spec, StageSinks(work_of(number)))):
                    outcomes = self._outcomes(number, spec, stage)
                    self._whole[number] = stage
                    yield outcomes

    def _shapes(self, number: int, spec: StageSpec, sinks: StageSinks) -> list[TaskShape]:
        identities = self._plan.identities[number if spec.follows is None else spec.follows]
        return [
            shape_of(
                spec,
                sinks,
                task,
                identities[task] if identities else "",
                [self._whole[edge.source].content(edge, task) for edge in spec.edges],
            )
            for task in range(spec.tasks)
        ]

    def _find(self, shapes: list[TaskShape]) -> _WholeStage | None:
        entries = []
        for shape, entry in zip(shapes, self._read(shapes), strict=True):
            self._attempt.progress.steps += 1
            if entry is None or entry.divisions != shape.divisions:
                return None
            if why_invalid(entry, shape, self._attempt.run, self._checker):
                return None
            entries.append(entry)
        skipped = self._skipped + sum(len(entry.outcome.bad_records) for entry in entries)
        if skipped > self._attempt.run.settings.skip_bad_records:
            return None  # The job will fail, and it takes a task to say on which record.
        self._skipped = skipped
        return _WholeStage(shapes, entries)

    def _read(self, shapes: Sequence[TaskShape]) -> Iterator[CacheEntry | None]:
        keys = (shape.key for shape in shapes)
        return self._threads.map(partial(read_entry, self._cache), keys, buffersize=2 * _THREADS)

    def _outcomes(self, number: int, spec: StageSpec, stage: _WholeStage) -> FoundOutcomes:
        run = self._attempt.run
        input_digest = sum_of_digests(enumerate(self._whole[edge.source].digest for edge in spec.edges))
        shuffled = stage.shuffled

        def outcome_of(task: int) -> Outcome:
            shape = stage.shapes[task]
            self._cache.note_use(shape.key)
            kind = f"reused-{number}-{task}"
            outcome = restoring.stage_files(run, self._cache, stage.entries[task], shape, kind)
            return replace(restoring.with_shuffle_of(shuffled[task], outcome), input_digest=input_digest)

        share = range(run.assignment.number, spec.tasks, run.assignment.spec.tasks)
        return list(zip(repeat(number), share, self._threads.map(outcome_of, share)))
