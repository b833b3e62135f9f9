"""A client's notes in a cache. One that is missing or damaged reads as empty."""

from collections.abc import Sequence
from contextlib import suppress

from asyncmr.plan.caching.grouping import FileGroup
from asyncmr.plan.caching.identities import digest
from asyncmr.storage.cache import CacheFolder, DamagedEntry
from asyncmr.wire.fingerprints import SEQUENTIAL, Fingerprint
from asyncmr.wire.messages import Malformed, Message, pack, unpack

MOST_FILES, MOST_SIZES, MOST_STAGES = 200_000, 20_000, 2000
"""Beyond what the latest run needs, a memo keeps this many of each."""
_NAMED_CHANGES = 3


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
    """`code` and `parts` are from its `Fingerprint`."""

    name: str
    code: str
    origin: str
    parts: dict[str, str]


class HistoryMemo(Message, frozen=True):
    """The stages of the plans of one name, the latest last."""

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


def what_changed(fingerprint: Fingerprint, earlier: Sequence[SeenStage]) -> str:
    """For code that is not in the cache. `earlier` are the stages that had its name, the latest last."""
    if not earlier:
        return "not run before"
    now = fingerprint.parts
    closest = max(reversed(earlier), key=lambda stage: len(stage.parts.keys() & now.keys())).parts
    edited = [name for name in now if closest.get(name, now[name]) != now[name]]
    if (SEQUENTIAL in now) != (SEQUENTIAL in closest):
        edited.append(SEQUENTIAL)
    names = edited or [name for name in now if name not in closest] or ["its code"]
    more = f" and {len(names) - _NAMED_CHANGES} more" if len(names) > _NAMED_CHANGES else ""
    return f"{', '.join(names[:_NAMED_CHANGES])}{more} changed"
