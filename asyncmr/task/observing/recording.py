"""The reads of one attempt, and those of earlier attempts that count for it."""

import os
import pickle
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.machinery import all_suffixes
from types import CodeType, FrameType
from typing import Any

from asyncmr.process.reads import Access, listeners
from asyncmr.process.software import is_installed
from asyncmr.process.tracebacks import PACKAGE_FOLDER
from asyncmr.task.observing import watching
from asyncmr.task.observing.callers import Caller, Owner, beyond_mappings, caller_of, innermost, owner_of
from asyncmr.task.observing.commands import mentioned_in
from asyncmr.task.observing.kept import EVERYWHERE, Kept
from asyncmr.task.observing.memory import Snapshot, users_classes
from asyncmr.task.observing.states import Place, is_incidental, working_folder
from asyncmr.wire.execution import RunAttempt
from asyncmr.wire.fingerprints import Observation, ObservationKind
from asyncmr.wire.stages import LOOKUP, MEND, SCHEMA

MAX_OBSERVATIONS = 100_000
_MAX_UNWANTED = 1000  # Looking at files takes time, which a job with no cache gets nothing for.
_MODULE_SUFFIXES = tuple(all_suffixes())
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
_KINDS: dict[Access, ObservationKind] = {
    "read": "file",
    "list": "folder",
    "database": "database",
    "table": "tree",
}
# Python's other functions use `stat` only to tell whether something is there, and of what type.
_USES_OF_STAT: dict[str, ObservationKind] = {
    "getsize": "size",
    **dict.fromkeys(["stat", "lstat", "getmtime", "getctime", "getatime", "cmp", "checkcache"], "status"),
}

kept = Kept()


class Reads:
    """Listens while an attempt runs. Unless it `is_wanted`, it only notes what later ones inherit."""

    def __init__(self, run: RunAttempt, is_wanted: bool) -> None:
        self._run, self._is_wanted, self._place = run, is_wanted, Place(run)
        self._pid, self._turn = os.getpid(), threading.RLock()
        self._seen: dict[tuple[ObservationKind, str], Observation | None] = {}
        self._own: list[Observation] = []
        self._by_caller: dict[Caller, set[Observation]] = {}
        self._counters: set[Hashable] = set()
        self._asked: set[tuple[object, ...]] = set()
        self._written: set[str] = set()
        self._set: set[str] = set()
        self._copying: set[CodeType] = set()
        self._roots: tuple[list[object], dict[object, object]] = [], {}
        self._snapshot: Snapshot | None = None
        self._is_spoiled = self._has_ended = False
        self._result: tuple[Observation, ...] | None = None

    def observations(self) -> tuple[Observation, ...] | None:
        """None if the answer must not be reused: the task read too much, or something changed as it ran."""
        self.end()
        return self._result

    def holds(self, roots: list[object], slot_values: dict[object, object]) -> None:
        """Say from which objects the task's code starts, and where its `per_slot` values are."""
        self._roots = roots, slot_values

    def listen(self, access: Access, subject: Any, frame: FrameType) -> None:
        if access == "get" or access == "task":  # A function may ask at each record, so be quick about it.
            if (asking := (subject, *innermost(frame))) in self._asked:
                return
            self._asked.add(asking)
        if os.getpid() != self._pid or self._has_ended or (not self._is_wanted and kept.is_lost):
            return
        if access == "write" or access == "make":
            if access == "write" or not os.path.lexists(subject):
                self._written.add(_absolute(subject))
        elif access == "set":
            self._set.add(subject)
        elif owner_of(frame.f_code.co_filename)[0] is Owner.IMPORT:
            if access == "stat" and subject.endswith(_MODULE_SUFFIXES) and not self._is_shipped(subject):
                self._note("file", subject, Caller((), "", True))
        elif caller := caller_of(frame):
            for kind, name in self._what(access, subject, frame):
                self._note(kind, name, caller)

    def _what(self, access: Access, subject: Any, frame: FrameType) -> Iterable[tuple[ObservationKind, str]]:
        code = frame.f_code
        is_pythons = owner_of(code.co_filename)[0] is Owner.PYTHON
        match access:
            case "stat":
                return [(_USES_OF_STAT.get(code.co_name, "presence") if is_pythons else "status", subject)]
            case "scan":  # An entry's own `stat` cannot be watched.
                return [("statuses" if not is_pythons and _mentions_stat(code) else "folder", subject)]
            case "get":
                return [] if beyond_mappings(frame) in self._copying else [("variable", subject)]
            case "environment":  # Python itself lists it only to pass it on, or to look for a proxy.
                self._copying.add(user := beyond_mappings(frame))
                return [] if owner_of(user.co_filename)[0] is Owner.PYTHON else [("environment", "")]
            case "task":
                return [("working folder", "") if subject == "folder" else ("task", subject)]
            case "command":
                return mentioned_in(subject)
        return [(_KINDS[access], subject)]

    def _note(self, kind: ObservationKind, subject: str, caller: Caller) -> None:
        is_path = kind not in ("variable", "environment", "task", "working folder")
        name = self._place.name_of(subject) if is_path else subject
        with self._turn:
            if (kind, name) not in self._seen:
                if len(self._own) >= (MAX_OBSERVATIONS if self._is_wanted else _MAX_UNWANTED):
                    self._is_spoiled = kept.is_lost = True
                    return
                is_ignored = self._is_ours(_absolute(subject)) if is_path else self._is_set_here(kind, name)
                self._seen[kind, name] = None if is_ignored else self._observe(kind, name)
            if observation := self._seen[kind, name]:
                self._by_caller.setdefault(caller, set()).add(observation)

    def _observe(self, kind: ObservationKind, name: str) -> Observation:
        count = len(self._own)
        if self._is_wanted and count & (count - 1) == 0:  # At 0, 1, 2, 4, 8 and so on.
            self._look_for_changes()
        if kind == "task":
            assignment = self._run.assignment
            value = assignment.number if name == "number" else assignment.spec.reducers
            self._own.append(Observation(kind, name.encode(), str(value)))
        else:
            self._own.append(self._place.observe(kind, name))
        return self._own[-1]

    def _is_set_here(self, kind: ObservationKind, name: str) -> bool:
        return kind == "variable" and (name in self._set or is_incidental(name))

    def _is_ours(self, path: str) -> bool:
        """Whether it is asyncmr's, a library's, the system's, or the task's own making."""
        if not f"{path}/".startswith(self._place.code_folder):
            if f"{path}/".startswith((f"{self._run.scratch}/", f"{self._run.output}/_temporary/")):
                return True
            if path.startswith(_SYSTEM_FOLDERS) and not path.startswith("/dev/shm/"):
                return True
            if is_installed(path) or path.startswith(PACKAGE_FOLDER) or path in self._inputs:
                return True
        while path not in self._written and path != (parent := os.path.dirname(path)):
            path = parent
        return path in self._written

    @cached_property
    def _inputs(self) -> set[str]:
        """A custom reader opens them itself."""
        assignment = self._run.assignment
        has_splits = assignment.splits and assignment.spec.name not in (LOOKUP, SCHEMA, MEND)
        return set(_input_paths(pickle.loads(assignment.splits))) if has_splits and self._roots[0] else set()

    def _is_shipped(self, path: str) -> bool:
        """A fingerprint covers such a module, even if this machine imports it from the user's own folder."""
        inner = (path.removeprefix(f"{entry}/") for entry in sys.path if path.startswith(f"{entry}/"))
        return is_installed(path) or any(os.path.exists(self._place.code_folder + each) for each in inner)

    def _look_for_changes(self) -> Snapshot:
        """What a task keeps may come from anything that it has read so far."""
        job, (roots, slot_values) = self._run.assignment.job, self._roots
        before, self._snapshot = self._snapshot, Snapshot([*roots, *users_classes()], slot_values, job)
        for key, is_counting in self._snapshot.changes_since(before) if before else ():
            if is_counting:
                self._counters.add(key)
            else:
                kept.add(key, self._own, job)
        return self._snapshot

    def end(self) -> None:
        with self._turn:
            if self._has_ended:
                return
            self._has_ended = True
            if not self._is_wanted:
                kept.add(EVERYWHERE, self._own)
                return
            snapshot = self._look_for_changes() if self._own or kept.has_holders else None
            if snapshot:
                self._keep_by_callers(snapshot)
            inherited = kept.reads_behind(snapshot)
            self._snapshot, self._roots = None, ([], {})
            # A task may set a variable after reading it.
            checked = (each for each in self._own if each.kind not in ("task", "variable", "environment"))
            if inherited is not None and not self._is_spoiled and all(map(self._place.holds, checked)):
                self._result = (self._place.observe("packages", ""), *dict.fromkeys([*self._own, *inherited]))

    def _keep_by_callers(self, snapshot: Snapshot) -> None:
        for caller, reads in self._by_caller.items():
            users = (code for code in caller.codes if owner_of(code.co_filename)[0] is Owner.USER)
            # If no snapshot leads to the code that has read, none shows what that code keeps.
            if caller.is_importing or not snapshot.codes.issuperset(users):
                kept.add(EVERYWHERE, reads)
            for key in (key for code in (*caller.codes, None) for key in snapshot.caches.get(code, ())):
                kept.add(key, reads, self._run.assignment.job)
            # A place that has read several things does so for each record, and a number only counts those.
            for key in self._counters if len(reads) == 1 else ():
                kept.add(key, reads, self._run.assignment.job)
            if caller.library or not snapshot.is_whole:
                kept.add_unseen(caller.library or caller.codes, reads)


def _absolute(path: str) -> str:
    return os.path.normpath(path if os.path.isabs(path) else os.path.join(working_folder(), path))


def _mentions_stat(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return "stat" in code.co_names or any(map(_mentions_stat, inner))


def _input_paths(splits: Any) -> Iterator[str]:
    """A sample's splits are grouped in pieces."""
    if isinstance(splits, list | tuple):
        for each in splits:
            yield from _input_paths(each)
    elif isinstance(path := getattr(splits, "path", None), str):
        yield path


_running: list[Reads] = []


@contextmanager
def observing(run: RunAttempt, is_wanted: bool = True) -> Iterator[Reads]:
    """Around one attempt. Inside another such block, this takes over from that."""
    for outer in _running:
        outer.end()  # What that has seen, the job's code has read as it was loaded.
    reads = Reads(run, is_wanted)
    with watching.watched():
        _running.append(reads)
        if len(_running) == 1:
            listeners.append(_listen)
        try:
            yield reads
        finally:
            if len(_running) == 1:
                listeners.remove(_listen)
            _running.pop()
            reads.end()


def _listen(access: Access, subject: Any, frame: FrameType) -> None:
    for reads in _running[-1:]:
        reads.listen(access, subject, frame)


def note_roots(roots: list[object], slot_values: dict[object, object]) -> None:
    for reads in _running[-1:]:
        reads.holds(roots, slot_values)
