"""The present state of what `depends_on=` names."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from xxhash import xxh3_128_digest

from asyncmr.client.fingerprint.pieces import digest_of, reach
from asyncmr.client.fingerprint.values import Values
from asyncmr.errors import UsageError
from asyncmr.plan.declared import Declared
from asyncmr.storage import is_url
from asyncmr.storage.listing import expand
from asyncmr.task.origin import Origin

# Past this in all, files go by their size and the time of their last change.
_MAX_HASHED_BYTES = 32 * 2**20


class Declarations:
    def __init__(self, declared: Sequence[Declared], values: Values) -> None:
        self._values = values
        self._by_origin: dict[Origin | None, list[Declared]] = {}
        self._states: dict[str, bytes] = {}
        for each in declared:
            self._by_origin.setdefault(each.origin, []).append(each)

    def parts(self, origins: Collection[Origin]) -> set[tuple[str, bytes]]:
        parts = set[tuple[str, bytes]]()
        for each in self._of(origins):
            values = [os.fspath(one) if isinstance(one, os.PathLike) else one for one in each.depends_on]
            if values:
                parts.add(("a value in depends_on=", reach(self._values.root(values, "")).digest))
            for given, path in zip(each.depends_on, values, strict=True):
                if isinstance(path, str) and (state := self._state(path)):
                    parts.add((f"`{path}`", digest_of(path, state)))
                elif isinstance(given, os.PathLike):
                    raise UsageError(f"depends_on= names {path}, but this machine has no such file or folder")
        return parts

    def opted_out(self, origins: Collection[Origin]) -> str:
        names = (
            each.origin.call if each.origin else "the job" for each in self._of(origins) if not each.cache
        )
        return min(names, default="")

    def _of(self, origins: Collection[Origin]) -> Iterator[Declared]:
        for origin in (None, *origins):
            yield from self._by_origin.get(origin, ())

    def _state(self, path: str) -> bytes:
        """Empty for a string that names nothing, and so is only a value."""
        if path not in self._states:
            try:
                self._states[path] = _in_a_store(path) if is_url(path) else _on_disk(path)
            except (OSError, UsageError) as error:
                raise UsageError(f"cannot look at what depends_on= names: {error}") from None
        return self._states[path]


def _in_a_store(url: str) -> bytes:
    return digest_of([(file.path, file.size_bytes, file.version) for file in expand(url)])


def _on_disk(given: str) -> bytes:
    if not given or "\0" in given or len(given) > os.pathconf("/", "PC_PATH_MAX"):
        return b""
    given = os.path.expanduser(given)
    found = [given] if os.path.exists(given) else sorted(glob.glob(given, recursive=True))
    below = (
        os.path.join(folder, name)
        for root in found
        for folder, _, names in os.walk(root, followlinks=True)
        for name in names
    )
    statuses = {path: os.stat(path) for path in sorted({*found, *below}) if os.path.isfile(path)}
    if sum(each.st_size for each in statuses.values()) > _MAX_HASHED_BYTES:
        return digest_of([(path, each.st_size, each.st_ctime_ns) for path, each in statuses.items()])
    contents = [(path, xxh3_128_digest(Path(path).read_bytes())) for path in statuses]
    return digest_of(contents) if found else b""
