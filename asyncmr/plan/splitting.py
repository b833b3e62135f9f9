"""Cuts a stage's files into tasks, picks the number of reducers, and chooses what to sample.

*Wave* has its usual sense here, a task for each slot, except in `in_waves` and `WAVE_GROWTH`. There it
is one of the stages in which a `limit` reads its files: see `FromFiles`.
"""

import heapq
import pickle
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from math import ceil
from typing import Any

import cloudpickle

from asyncmr.errors import UsageError
from asyncmr.formats.base import Reader, Split
from asyncmr.plan.graph import FromFiles
from asyncmr.storage import File
from asyncmr.task.program import TaskSplits
from asyncmr.wire.jobs import MAX_MAPS, Note
from asyncmr.wire.stages import TaskInput

WAVE_GROWTH = 16
"""Where files are read in waves, each has this many times the tasks of the one before."""

_MB = 2**20
_SMALLEST_TASK_BYTES = 4096
_LARGEST_TASK_BYTES = 128 * _MB
_LARGEST_HELD_TASK_BYTES = 8 * _MB
_PARTITION_BYTES = 16 * _MB  # Small enough to sort in the processor's cache.
# Opening a file costs about as much as mapping this much of it.
_FILE_COST_BYTES = 1024
# Files are cut finer than a task, so that tasks come out even whatever the files' sizes.
_SPLITS_PER_TASK = 8
# If the busiest slot would get over this many times its share of the input, try a few more tasks.
_UNEVENNESS = 1.05
_SAMPLE_PIECE_BYTES = 8192
_SAMPLE_PIECES_PER_REDUCER = 16
_NOTHING = TaskInput(pickle.dumps([]), 0, "", files=0)

InputFile = tuple[int, Reader, File]
"""The index of a `Feed` in the stage's source, the reader of that feed, and a file for it to read."""


def cut(files: Sequence[InputFile], how: FromFiles, maps: int | None, slots: int) -> list[TaskSplits]:
    """Cut the files into `maps` tasks, or as many as suit the cluster."""
    if how.by_file:
        return list(map(_whole, files))
    total_bytes = sum(file.size_bytes for _, _, file in files)
    suitable = choose_maps(total_bytes + _FILE_COST_BYTES * max(0, len(files) - 1), slots, how.even)
    if how.records:  # They are in no file, so a slot holds all of its task's at once.
        suitable = max(suitable, min(slots, how.records), ceil(total_bytes / _LARGEST_HELD_TASK_BYTES))
    count = maps or suitable
    splits = _split(files, count)
    tasks = _pack(splits, count, by_host=False) if maps else _pack_in_waves(splits, count, slots)
    if len(tasks) > MAX_MAPS:
        raise UsageError(f"the job has {len(tasks):,} map tasks and the limit is {MAX_MAPS:,}: give --maps")
    return tasks


def cut_evenly(files: Sequence[InputFile], count: int) -> list[TaskSplits]:
    """At most `count` tasks, more where hosts differ. They depend on nothing but these files."""
    return _pack(_split(files, count), count, by_host=True)


def _split(files: Sequence[InputFile], tasks: int) -> TaskSplits:
    total_bytes = sum(file.size_bytes for _, _, file in files)
    target_bytes = max(1, ceil(total_bytes / tasks / (_SPLITS_PER_TASK if 1 < tasks <= 1000 else 1)))
    return [(feed, split) for feed, reader, file in files for split in reader.split(file, target_bytes)]


def _whole(given: InputFile) -> TaskSplits:
    feed, reader, file = given
    return [(feed, split) for split in reader.split(file, max(1, file.size_bytes))]


def in_waves(tasks: list[TaskSplits], waves: int, slots: int) -> list[list[TaskSplits]]:
    """The first wave is a small part of the first task, since the other slots wait for it."""
    if waves == 1:
        return [tasks]
    if not tasks:
        return [[] for _ in range(waves)]
    lead = ceil(len(tasks[0]) / _SPLITS_PER_TASK)
    rest = list(filter(None, [tasks[0][lead:], *tasks[1:]]))
    ends = [ceil(len(rest) / WAVE_GROWTH**later / slots) * slots for later in reversed(range(waves - 1))]
    return [[tasks[0][:lead]], *(rest[start:end] for start, end in pairwise([0, *ends]))]


def choose_maps(input_bytes: int, slots: int, even: bool = False) -> int:
    """Whole waves of tasks: one for a small input, and up to four, which evens out slow tasks.

    Tasks that run no user code are `even` as they are, and combine better the fewer there are.
    """
    per_slot = input_bytes / slots
    if per_slot < 4 * _MB:
        return max(1, min(slots, input_bytes // _SMALLEST_TASK_BYTES))
    waves = max(1 if even else 2, min(4, ceil(per_slot / (64 * _MB))), ceil(per_slot / _LARGEST_TASK_BYTES))
    return min(MAX_MAPS, slots * waves)


def choose_reducers(input_bytes: int, shrinks: bool, budget_bytes: int, slots: int) -> int:
    """Partitions that sort in memory, in whole waves; but few files for a small job.

    A partition gets at most a sixth of the budget, which leaves room to sort it.
    A combiner is taken to leave a quarter.
    """
    partition_bytes = max(8 * _MB, min(_PARTITION_BYTES, budget_bytes // 6)) * (4 if shrinks else 1)
    needed = ceil(input_bytes / partition_bytes)
    # A map's buffer makes a segment for each reducer, and small segments cost more than the cache saves.
    needed = min(needed, max(budget_bytes // _MB, ceil(input_bytes / max(8 * _MB, budget_bytes // 6))))
    if needed <= slots:  # A small job: one reducer a slot, if each gets 256 KB.
        return max(1, min(slots, input_bytes // (_MB // 4)))
    # Whole waves, up to about 1,000 reducers or four a slot.
    return min(ceil(needed / slots), max(4, 1000 // slots)) * slots


def _pack_in_waves(splits: TaskSplits, count: int, slots: int) -> list[TaskSplits]:
    """`count` tasks; or up to twice as many, where files that cannot be cut would leave slots idle."""
    best = _pack(splits, count, by_host=True)
    if count <= slots:
        return best
    even_bytes = sum(split.size_bytes for _, split in splits) / slots
    most = min(2 * count, count + 4 * slots, len(splits), MAX_MAPS)
    for more in range(count + slots, most + 1, slots):
        busiest_bytes = _busiest_slot_bytes(best, slots)
        if busiest_bytes <= _UNEVENNESS * even_bytes:
            break
        tasks = _pack(splits, more, by_host=True)
        if _UNEVENNESS * _busiest_slot_bytes(tasks, slots) < busiest_bytes:
            best = tasks
    return best


def _busiest_slot_bytes(tasks: list[TaskSplits], slots: int) -> int:
    """If each task goes to the first slot that is free."""
    loads = [0] * slots
    for task in tasks:
        heapq.heapreplace(loads, loads[0] + sum(split.size_bytes for _, split in task))
    return max(loads)


def _pack(splits: TaskSplits, count: int, by_host: bool) -> list[TaskSplits]:
    """At most `count` runs of neighbouring splits, of even size; more where hosts differ."""
    costs = [split.size_bytes + (0 if split.start else _FILE_COST_BYTES * by_host) + 1 for _, split in splits]
    if len(splits) <= count and not by_host:
        return [[split] for split in splits]
    total, before, bins = sum(costs), 0, []
    for cost, (_, split) in zip(costs, splits, strict=True):
        bins.append(((2 * before + cost) * count // (2 * total), split.hosts if by_host else ()))
        before += cost
    return [
        [split for _, split in run]
        for _, run in groupby(zip(bins, splits, strict=True), lambda pair: pair[0])
    ]


def describe(splits: TaskSplits, payload: object) -> TaskInput:
    if not splits:
        return _NOTHING
    largest = max((split for _, split in splits), key=lambda split: split.size_bytes)
    plain = all(split.detail is None for _, split in splits)
    return TaskInput(
        pickle.dumps(payload) if plain else cloudpickle.dumps(payload),
        sum(split.stored_bytes for _, split in splits),
        largest.path,
        files=len({split.path for _, split in splits}),
        hosts=tuple(largest.hosts),
    )


def sample(files: Sequence[InputFile], reducers: int) -> list[tuple[TaskSplits, float]]:
    """Small pieces at even distances, up to a tenth of the input, each with the weight of its stretch.

    There are none if there is nothing to sample or to divide.
    """
    total_bytes = sum(file.size_bytes for _, _, file in files)
    if reducers == 1:
        return []
    count = max(128, min(8192, _SAMPLE_PIECES_PER_REDUCER * reducers))
    piece_bytes = max(256, min(_SAMPLE_PIECE_BYTES, total_bytes // (10 * count)))
    stride = max(total_bytes / count, piece_bytes / 2)
    pieces: list[tuple[TaskSplits, float]] = []
    start, point = 0, min(stride, total_bytes) / 2
    for feed, reader, file in files:
        spots = []
        while point < start + file.size_bytes:
            spots.append((point - start) / file.size_bytes)
            point += stride
        start += file.size_bytes
        if spots and (small := _indexable(reader.sample_splits(file, piece_bytes))):
            for place, hits in Counter(int(spot * len(small)) for spot in spots).items():
                pieces.append(([(feed, small[place])], hits * stride / max(small[place].size_bytes, 1)))
    return pieces


def _indexable(splits: Any) -> Sequence[Split]:
    return splits if isinstance(splits, Sequence) else list(splits)


def notes(tasks: list[TaskSplits], how: FromFiles, slots: int) -> list[Note]:
    if how.by_file or how.waves > 1:
        return []
    splits = [split for task in tasks for split in task]
    total_bytes = sum(split.size_bytes for _, split in splits)
    largest = max((split for _, split in splits), key=lambda split: split.size_bytes, default=None)
    if largest is None or largest.size_bytes < max(_MB, 1.5 * total_bytes / slots):
        return []
    if largest.size_bytes < largest.file.size_bytes:
        return []
    kinds = {"gz": "gzip ", "bz2": "bzip2 ", "xz": "xz ", "zst": "zstd "}
    kind = kinds.get(largest.path.rpartition(".")[2].lower(), "")
    advice = (
        f"a single task reads all of {largest.path}, {largest.size_bytes / total_bytes:.0%} of the input. "
        "Several smaller files would use every slot."
    )
    return [Note(f"One {kind}file cannot be split", advice)]
