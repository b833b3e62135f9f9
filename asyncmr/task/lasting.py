"""Keeps the instance of a class given to `map_batches`, such as a model, from one job to the next.

An `mr.per_slot` value ends with its job. Such an instance stays in its slot's process, and the client's next
job takes it over if building it anew would give the same. That is so if

- the class has the same fingerprint, which covers its code and all the values that it refers to, and
- the files that it may have loaded are unchanged: those that it opened through Python while it was built,
  and those that one of its strings names, since a C library's reads cannot be seen.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from types import FrameType
from typing import Any

from asyncmr.process.inherited.definitions import attributes_of
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.inherited.surroundings import ClassIdentity
from asyncmr.process.reads import Access, listeners
from asyncmr.task.context import CLOSERS, PerSlot, slot_values

MAX_INSTANCES = 4
_MAX_FILES_IN_FOLDER = 1000
# What is in these changes all the time, and is no model.
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")

type _Version = tuple[int, int] | None
"""A file's size and the time of its last change, or None if there is no such file."""


@dataclass(slots=True)
class _Opened:
    """Absolute paths."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class _Built:
    """An instance, the versions of its files, and what its constructor may have set up outside it."""

    name: str
    instance: Any
    paths: frozenset[str]
    versions: dict[str, _Version]
    class_attributes: dict[type, dict[str, Any]]
    process_changes: ProcessState

    def restore(self) -> None:
        """Loading a job gives each class new attributes, and methods with new globals: put back the old."""
        for kind, attributes in self.class_attributes.items():
            for name, value in attributes.items():
                if name not in vars(kind) or vars(kind)[name] is not value:
                    type.__setattr__(kind, name, value)
        self.process_changes.apply()


_kept: dict[str, _Built] = {}  # By fingerprint, the least recently used first.


class LastingInstance(PerSlot[Any]):
    """An ordinary `per_slot` value, until `identify` gives it the `identity` under which it is kept."""

    identity: ClassIdentity | None = None
    code_folder = ""

    def _build(self) -> Any:
        if self.identity is None:
            return super()._build()
        built = _kept.pop(self.identity.fingerprint, None)
        if built and built.versions == _versions(built.paths):
            built.restore()
            _kept[self.identity.fingerprint] = built
            return built.instance
        del built  # Its memory is freed before the next one needs as much.
        while len(_kept) >= MAX_INSTANCES:
            del _kept[next(iter(_kept))]
        return self._build_and_keep(self.identity)

    def _build_and_keep(self, identity: ClassIdentity) -> Any:
        before, values_before = ProcessState.now(), len(slot_values())
        with _recording_opens() as opened:
            instance = super()._build()
        if len(slot_values()) > values_before or CLOSERS in slot_values():
            return instance  # It may hold a `per_slot` value, or a connection, that ends with this job.
        named = {os.path.abspath(text) for text in identity.strings}
        # The job's own files are the same for as long as this process lives, but are unpacked for each job.
        ignored = (*_SYSTEM_FOLDERS, f"{self.code_folder}/")
        paths = frozenset(
            path
            for path in named | opened.read
            if not f"{path}/".startswith(ignored) and not _holds_any(path, opened.written)
        )
        attributes = {kind: attributes_of(kind) for kind in type(instance).__mro__[:-1]}
        changes = ProcessState.now().changes_since(before)
        _kept[identity.fingerprint] = _Built(
            identity.name, instance, paths, _versions(paths), attributes, changes
        )
        return instance


def identify(factories: Sequence[object], identities: Mapping[int, ClassIdentity], code_folder: str) -> None:
    """For a job that a slot has just loaded. This drops the instances of its classes' earlier versions."""
    for index, identity in identities.items():
        factory = factories[index]
        assert isinstance(factory, LastingInstance)
        factory.identity, factory.code_folder = identity, code_folder
    names = {each.name for each in identities.values()}
    for fingerprint in _kept.keys() - {each.fingerprint for each in identities.values()}:
        if _kept[fingerprint].name in names:
            del _kept[fingerprint]


def instances() -> list[object]:
    return [each.instance for each in _kept.values()]


def _holds_any(path: str, others: Iterable[str]) -> bool:
    return any(f"{other}/".startswith(f"{path}/") for other in others)


def _versions(paths: Iterable[str]) -> dict[str, _Version]:
    """Of the paths, and of the files in those that are folders."""
    versions: dict[str, _Version] = {}
    for path in paths:
        below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in chain([path], islice(below, _MAX_FILES_IN_FOLDER)):
            versions[file] = None
            with suppress(OSError):
                status = os.stat(file)
                versions[file] = status.st_size, status.st_ctime_ns
    return versions


@contextmanager
def _recording_opens() -> Iterator[_Opened]:
    opened = _Opened()

    def note(access: Access, path: Any, _: FrameType) -> None:
        if access in ("read", "database", "table", "write"):
            (opened.written if access == "write" else opened.read).add(os.path.abspath(path))

    listeners.append(note)  # A slot is always watched.
    try:
        yield opened
    finally:
        listeners.remove(note)
