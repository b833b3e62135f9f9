"""A client's notes in a cache. One that is missing or damaged reads as empty."""

from contextlib import suppress

from asyncmr.plan.caching.grouping import FileGroup
from asyncmr.plan.caching.identities import digest
from asyncmr.storage.cache import CacheFolder, DamagedEntry
from asyncmr.wire.messages import Malformed, Message, pack, unpack

MOST_FILES, MOST_SIZES, MOST_STAGES = 200_000, 20_000, 2000
"""Beyond what the latest run needs, a memo keeps this many of each."""


class LayoutMemo(Message, frozen=True):
    """Of a stage that reads files, under the digest of its code. In each field the latest come last.

    groups  how its files were grouped
    names   a digest of the path of each of those files, to tell a changed file from a new one
    sizes   by the *origin* of this stage and of later ones, the number of slots or of reducers planned for.
            An origin is a digest of a stage's code, and of all the code and files before it
    """

    groups: tuple[FileGroup, ...] = ()
    names: tuple[str, ...] = ()
    sizes: dict[str, int] = {}  # noqa: RUF012


class SeenStage(Message, frozen=True, array_like=True):
    """`code` and `parts` are from its `Fingerprint`. `run` is the latest that had it."""

    label: str
    code: str
    origin: str
    parts: dict[str, str]
    tasks: int = 0
    run: str = ""


class HistoryMemo(Message, frozen=True):
    """The stages that one job file has had, the latest last."""

    stages: tuple[SeenStage, ...] = ()


def read_memo[T: (LayoutMemo, HistoryMemo)](cache: CacheFolder, subject: str, kind: type[T]) -> T:
    with suppress(DamagedEntry, Malformed):
        if note := cache.read(digest((kind.__name__, subject)), "memo"):
            memo: T = unpack(note, kind)
            return memo
    return kind()


def write_memo(cache: CacheFolder, subject: str, memo: LayoutMemo | HistoryMemo) -> None:
    with suppress(OSError):  # The tasks will report a cache that cannot be written.
        cache.write(digest((type(memo).__name__, subject)), "memo", pack(memo))
