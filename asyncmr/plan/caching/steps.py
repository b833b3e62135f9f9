"""Lays a plan out so that as many of its tasks as possible find their entries in a cache."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import ceil

from msgspec.structs import replace

from asyncmr.plan.caching import grouping, memos
from asyncmr.plan.caching.explaining import PastStages, labels
from asyncmr.plan.caching.identities import Identities, digest
from asyncmr.plan.caching.memos import HistoryMemo, LayoutMemo, SeenStage, read_memo, write_memo
from asyncmr.plan.graph import FromFiles, LaterWave, Plan, SampleOf
from asyncmr.plan.layout import Layout, Planner
from asyncmr.plan.options import Options
from asyncmr.plan.splitting import InputFile
from asyncmr.storage.cache import CacheFolder
from asyncmr.task.program import TaskSplits
from asyncmr.wire.caching import CachePlace, InputCaching, StageCaching
from asyncmr.wire.fingerprints import Fingerprint
from asyncmr.wire.lookup import Lookup
from asyncmr.wire.messages import pack
from asyncmr.wire.stages import LOOKUP, StageSpec, TaskInput

# A lookup task for each this much input or this many tasks, since they copy the outputs that they find.
_LOOKUP_BYTES, _LOOKUP_TASKS, _MOST_LOOKUPS = 256 * 2**20, 100, 16


@dataclass(slots=True)
class EarlierSteps:
    """What one client has submitted so far.

    outputs  their folders, each with whether it is temporary
    origins  how many stages have had each origin
    """

    outputs: dict[str, bool] = field(default_factory=dict)
    origins: Counter[str] = field(default_factory=Counter)


class _FileStage:
    """A stage that reads files. `memo` is from earlier runs, and `groups` are this one's.

    For each file, `digests` has one of its path and version, and `names` one of its path alone.
    """

    def __init__(self, files: list[InputFile], identities: Identities, memo: LayoutMemo) -> None:
        self.identities, self.memo = identities, memo
        self.digests = [identities.of_file(feed, file) for feed, _, file in files]
        self.names = [identities.name_of(file) for _, _, file in files]
        self.groups: list[grouping.FileGroup] = []
        self._known_digests = {key for group in memo.groups for key in group.files}
        self._known_names = set(memo.names)
        self._begun: set[str] = set()

    def describe(self, splits: TaskSplits) -> InputCaching:
        """Call it for each task in turn: a file that several tasks share counts for the first."""
        files = {self.identities.of_file(feed, split.file): split.file for feed, split in splits}
        begun, why = len(files.keys() - self._begun), ""
        self._begun |= files.keys()
        if unknown := [file for key, file in files.items() if key not in self._known_digests]:
            is_changed = any(self.identities.name_of(file) in self._known_names for file in unknown)
            why = "changed" if is_changed else "new"
        return InputCaching(self.identities.of_splits(splits), begun, why if self.groups else "")

    def new_memo(self, sizes: dict[str, int]) -> LayoutMemo:
        """It keeps the groups of files that this run does not read, since a later run may."""
        if not self.groups:
            return replace(self.memo, sizes=sizes)
        present, room = set(self.digests), memos.MOST_FILES
        absent = []
        for group in reversed(self.memo.groups):
            if present.isdisjoint(group.files) and (room := room - len(group.files)) >= 0:
                absent.append(group)
        names = dict.fromkeys([*self.memo.names[-memos.MOST_FILES :], *self.names])
        return LayoutMemo((*reversed(absent), *self.groups), tuple(names), sizes)


class CachedPlanner(Planner):
    def __init__(
        self,
        plan: Plan,
        options: Options,
        slots: int,
        place: CachePlace,
        fingerprints: Sequence[Fingerprint],
        earlier: EarlierSteps,
        run: str,
    ) -> None:
        super().__init__(plan, options, slots)
        self._place, self._fingerprints, self._earlier, self._run = place, fingerprints, earlier, run
        self._cache = CacheFolder(place.path)
        self._cache.prepare()
        # A seeded task's answer depends on its number, so it has to be the one that it has with no cache.
        self._is_seeded = any(each.is_seeded for each in fingerprints)
        self._file_stages = {number: self._file_stage(number) for number in self.files}
        self._origins = self._find_origins()
        self._earlier_sizes = {
            origin: size for stage in self._file_stages.values() for origin, size in stage.memo.sizes.items()
        }
        self._sizes: dict[str, int] = {}

    def lay_out(self) -> Layout:
        layout = super().lay_out()
        history, seen = self._read(self.plan.client, HistoryMemo), self._seen_stages(layout)
        cachings = self._stage_cachings(seen, PastStages(history, self._run))
        stages = [replace(spec, caching=each) for spec, each in zip(layout.stages, cachings, strict=True)]
        self._write_memos(history, seen)
        layout = replace(layout, stages=stages)
        return self._with_lookup(layout) if self._place.reads else layout

    def cut(self, number: int, how: FromFiles, slots: int) -> list[TaskSplits]:
        stage, files = self._file_stages[number], self.files[number]
        must_cut_as_usual = self.options.maps or how.by_file or how.records or how.waves > 1
        if must_cut_as_usual or self._is_seeded or not self._place.by_file:
            return super().cut(number, how, slots)
        stage.groups = grouping.group(files, stage.digests, stage.memo.groups, self.slots)
        return list(grouping.tasks_of(files, stage.groups))

    def size_for(self, number: int, fresh: int) -> int:
        """The size that was planned when the stage last had this code and input, so that its entries fit."""
        origin = self._origins[number]
        must_be_fresh = self._place.by_file and self._is_seeded
        self._sizes[origin] = fresh if must_be_fresh else self._earlier_sizes.get(origin, fresh)
        return self._sizes[origin]

    def describe(self, number: int, splits: TaskSplits, payload: object) -> TaskInput:
        described, tasks = super().describe(number, splits, payload), self.plan.stages[number].tasks
        if isinstance(tasks, SampleOf):
            assert tasks.mapping is not None
            identity = self._file_stages[tasks.mapping].identities.of_splits(splits)
            return replace(described, caching=InputCaching(identity))
        stage = self._file_stages[tasks.first if isinstance(tasks, LaterWave) else number]
        return replace(described, caching=stage.describe(splits))

    def _read[T: (LayoutMemo, HistoryMemo)](self, subject: str, kind: type[T]) -> T:
        return read_memo(self._cache, subject, kind) if self._place.reads else kind()

    def _file_stage(self, number: int) -> _FileStage:
        how, fingerprint, files = (
            self.plan.stages[number].tasks,
            self._fingerprints[number],
            self.files[number],
        )
        assert isinstance(how, FromFiles)
        identities = Identities(how.inputs, fingerprint.feeds, self._earlier.outputs)
        if not self._place.by_file:
            identities.hash_small_files(file for _, _, file in files)
        return _FileStage(files, identities, self._read(fingerprint.digest, LayoutMemo))

    def _find_origins(self) -> list[str]:
        """A stage's *origin* is a digest of its code and files, and of all the code and files before it."""
        origins: list[str] = []
        for number, stage in enumerate(self.plan.stages):
            digests = self._file_stages[number].digests if number in self._file_stages else []
            sources = [origins[edge.source] for edge in stage.edges]
            origins.append(digest((self._fingerprints[number].digest, digests, sources)))
        return origins

    def _seen_stages(self, layout: Layout) -> list[SeenStage]:
        each_stage = zip(
            labels(self.plan.stages), self._fingerprints, self._origins, layout.stages, strict=True
        )
        return [
            SeenStage(label, fingerprint.digest, origin, fingerprint.parts, spec.tasks, self._run)
            for label, fingerprint, origin, spec in each_stage
        ]

    def _stage_cachings(self, seen: Sequence[SeenStage], past: PastStages) -> Iterator[StageCaching]:
        # Work that a fresh run does twice stays twice, in case it draws random numbers. A cache that the user
        # has named is there to spare a later action that.
        repeats = Counter[str]() if self._place.by_file else self._earlier.origins
        for number, (stage, fingerprint) in enumerate(zip(seen, self._fingerprints, strict=True)):
            code = "" if fingerprint.opted_out else digest((stage.code, repeats[stage.origin]))
            repeats[stage.origin] += 1
            yield StageCaching(code, fingerprint.is_seeded, stage.label, self._why(number, stage, past))

    def _why(self, number: int, stage: SeenStage, past: PastStages) -> str:
        """Why a task of the stage would run. Empty where its files say so, or nothing has changed."""
        files, planned = self._file_stages.get(number), self.plan.stages[number]
        if opted_out := self._fingerprints[number].opted_out:
            return f"{opted_out} has cache=False"
        if not past.has_code(stage) and not (files and files.memo.groups):
            return past.what_changed(stage)
        if files and files.groups:
            joined = (self._origins[edge.source] for edge in planned.edges if edge.kind == "broadcast")
            return "" if all(map(past.with_origin, joined)) else "what it is joined with changed"
        if (before := past.with_origin(stage.origin)) is None:
            return "its input changed"
        return "" if before.tasks == stage.tasks else "the number of its tasks changed"

    def _write_memos(self, history: HistoryMemo, seen: Sequence[SeenStage]) -> None:
        others = (item for item in reversed(self._earlier_sizes.items()) if item[0] not in self._sizes)
        sizes = dict(reversed(list(islice(others, memos.MOST_SIZES)))) | self._sizes
        for number, stage in self._file_stages.items():
            write_memo(self._cache, self._fingerprints[number].digest, stage.new_memo(sizes))
        origins = set(self._origins)
        older = [each for each in history.stages if each.origin not in origins][-memos.MOST_STAGES :]
        write_memo(self._cache, self.plan.client, HistoryMemo((*older, *seen)))

    def _with_lookup(self, layout: Layout) -> Layout:
        identities = [[each.caching.identity for each in its if each.caching] for its in layout.inputs]
        input_bytes = sum(each.size_bytes for its in layout.inputs for each in its)
        wanted = max(input_bytes / _LOOKUP_BYTES, sum(stage.tasks for stage in layout.stages) / _LOOKUP_TASKS)
        tasks = max(1, min(ceil(wanted), self.slots, _MOST_LOOKUPS))
        question = TaskInput(pack(Lookup(layout.stages, identities)), 0, "")
        lookup = StageSpec(LOOKUP, tasks, operators="look in the cache", counted=False)
        return replace(layout, stages=[*layout.stages, lookup], inputs=[*layout.inputs, [question] * tasks])
