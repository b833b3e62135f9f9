"""The kinds of join, and what each gives for the records of one key."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from asyncmr.columns.pickles import snapshot
from asyncmr.task.spool import Spool

_HELD_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class JoinKind:
    """Which rows are in the result: those that match, and the *lone* ones of either side, which do not.

    Unless it `gives_pairs`, the result has each of those left records once, and nothing of the right ones.
    """

    keeps_matched: bool = True
    keeps_lone_left: bool = False
    keeps_lone_right: bool = False
    gives_pairs: bool = True


KINDS = {
    "inner": JoinKind(),
    "left": JoinKind(keeps_lone_left=True),
    "right": JoinKind(keeps_lone_right=True),
    "outer": JoinKind(keeps_lone_left=True, keeps_lone_right=True),
    "semi": JoinKind(gives_pairs=False),
    "anti": JoinKind(keeps_matched=False, keeps_lone_left=True, gives_pairs=False),
}


def pairs_of_key(kind: JoinKind, key: Any, values: Iterator[tuple[bool, Any]]) -> Iterator[Any]:
    """`(key, (left, right))` from values that are `(is_left, value)`, all the right ones first.

    Those are kept, on disk if they are many, and the left ones stream past them.
    """
    rights: list[Any] | Spool = []
    matched, held_bytes = False, 0
    for is_left, value in values:
        if not is_left:
            rights.append(value)
            if type(rights) is list and len(rights) > 1:
                held_bytes += len(snapshot(value)) + 64
                if held_bytes > _HELD_BYTES:
                    rights = Spool(rights)
        elif rights:
            matched = True
            for other in rights:
                yield key, (value, other)
                del other
        elif kind.keeps_lone_left:
            yield key, (value, None)
        del value  # Free it before the next one is made.
    if kind.keeps_lone_right and not matched:
        for other in rights:
            yield key, (None, other)
