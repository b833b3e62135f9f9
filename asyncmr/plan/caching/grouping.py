"""Cuts a stage's files into tasks that stay the same when other files come and go.

A *group* is one file, or a few small neighbours. No task reads from two groups. A group that was formed in an
earlier run is kept as long as its files are unchanged and still neighbours, since a task reads them in order.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil

from asyncmr.plan import splitting
from asyncmr.plan.splitting import InputFile
from asyncmr.task.program import TaskSplits
from asyncmr.wire.messages import Message

# Up to this many new files, each gets a task of its own. A task costs a few milliseconds, and gives a part.
_MOST_GROUPS = 1000


class FileGroup(Message, frozen=True, array_like=True):
    """The identities of some files, and the number of tasks that share them."""

    files: tuple[str, ...]
    tasks: int = 1


def group(
    files: Sequence[InputFile], identities: Sequence[str], earlier: Sequence[FileGroup], slots: int
) -> list[FileGroup]:
    """Groups that hold all the files, in order. New files are cut so that they alone fill the slots."""
    kept = list(_earlier_groups(identities, earlier))
    new = [(identities[place], files[place][2].size_bytes) for place, found in kept if found is None]
    new_bytes = sum(size_bytes for _, size_bytes in new)
    task_bytes = max(1, ceil(new_bytes / splitting.choose_maps(new_bytes, slots)))
    most_files, remaining, groups = ceil(len(new) / _MOST_GROUPS), iter(new), list[FileGroup]()
    for is_new, run in groupby(kept, lambda pair: pair[1] is None):
        if is_new:
            groups += _new_groups([next(remaining) for _ in run], task_bytes, most_files)
        else:
            groups += (found for _, found in run if found)
    return groups


def tasks_of(files: Sequence[InputFile], groups: Sequence[FileGroup]) -> Iterator[TaskSplits]:
    start = 0
    for each in groups:
        yield from splitting.cut_evenly(files[start : start + len(each.files)], each.tasks)
        start += len(each.files)


def _earlier_groups(
    identities: Sequence[str], earlier: Sequence[FileGroup]
) -> Iterator[tuple[int, FileGroup | None]]:
    """The place of each group that still holds, and with None, that of each file that is in none."""
    by_first, place = {each.files[0]: each for each in earlier}, 0
    while place < len(identities):
        found = by_first.get(identities[place])
        if found and tuple(identities[place : place + len(found.files)]) != found.files:
            found = None
        yield place, found
        place += len(found.files) if found else 1


def _new_groups(files: list[tuple[str, int]], task_bytes: int, most_files: int) -> Iterator[FileGroup]:
    """`files` are neighbours, each as its identity and its size."""
    held: list[str] = []
    held_bytes = 0
    for identity, size_bytes in files:
        if held and (len(held) == most_files or held_bytes + size_bytes > task_bytes):
            yield FileGroup(tuple(held), max(1, round(held_bytes / task_bytes)))
            held, held_bytes = [], 0
        held.append(identity)
        held_bytes += size_bytes
    yield FileGroup(tuple(held), max(1, round(held_bytes / task_bytes)))
