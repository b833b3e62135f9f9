"""Holding an output folder, and turning the winners' staged files into its contents.

    OUT/_temporary/_lock     held by the one job that may write here
    OUT/_temporary/_written  names that asyncmr may have put in OUT, kept while no receipt lists them
    OUT/_temporary/JOB/      the attempts' files

Every step of `commit` can be repeated after a crash, and `_SUCCESS` is absent from the first change
to OUT until the last.
"""

import json
import logging
import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from asyncmr.errors import MachineError, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.receipt import Entry, Receipt, is_inside, read_receipt
from asyncmr.output.staging import MARKER, TEMPORARY, StagedStream, make_durable, staging_folder
from asyncmr.protocol.attempts import BadRecord, StagedFile
from asyncmr.protocol.jobs import BUILT_IN_COUNTERS, Counters
from asyncmr.storage import Lock, store_for
from asyncmr.storage.base import Entries

log = logging.getLogger("asyncmr.output")

SKIPPED = "_skipped.jsonl"


class Claim:
    """One job's hold on an output. Every method blocks."""

    def __init__(self, output: str, job: str) -> None:
        self._output, self._job = output, job
        self._store = store_for(output)
        self._temporary = f"{output}/{TEMPORARY}"
        self._staging = staging_folder(output, job)
        self._lock: Lock | None = None

    def take(self, overwrite: bool) -> None:
        """Hold the output for a new job, or raise `UsageError` and leave it as it is."""
        try:
            if not self._names(self._temporary):
                self.check_contents(overwrite)  # Before anything is made in somebody's folder.
            self._acquire()
            try:
                self.check_contents(overwrite)
            except UsageError:
                self._leave()
                raise
            for other in (self._store.entries(self._temporary) or Entries()).folders:
                self._store.delete_tree(f"{self._temporary}/{other}")
            self._store.make_folder(self._staging)
            self._store.put(f"{self._staging}/{MARKER}", b"")
        except OSError as error:
            self.release()
            raise UsageError(
                f"cannot write the output {self._output}: {error.strerror or error}. "
                "The master and every worker need it at that path"
            ) from error

    def retake(self) -> None:
        """Hold the output again after the master's restart."""
        self._acquire()
        if not self._is_committed() and self._store.stat(f"{self._staging}/{MARKER}") is None:
            self._unstage()
            self._leave()
            raise UsageError(f"the output {self._output} was deleted or taken over while the master was down")

    def commit(self, files: Sequence[StagedFile], counters: Counters, skipped: Sequence[BadRecord]) -> None:
        if not self._is_committed():
            if not self._is_held():
                raise UsageError("it was deleted, or taken over while the master was away")
            written, begun = self._written()
            files = [*files, *self._stage_skipped(skipped)]
            names = [file.name for file in files]
            if not begun:
                written |= self._receipt_names()
                self._check_staged(files, foreign=set(self._names(self._output)) - written)
                self._put(f"{self._temporary}/_written", _json([self._job, sorted(written | set(names))]))
            self._store.delete([f"{self._output}/{receipts.NAME}"])
            delete_names(self._output, written - set(names))
            self._store.move([(f"{self._staging}/{f.staged}", f"{self._output}/{f.name}") for f in files])
            self._put(f"{self._output}/{receipts.NAME}", self._receipt(files, counters).to_json())
        try:
            self.abort()
        except OSError as error:  # The output is complete, so the job has not failed.
            log.warning("cannot delete %s: %s", self._temporary, error)

    def abort(self) -> None:
        """Delete what is staged, and let go. The output stays as it is: old, new, or half-committed."""
        if self._lock is None:
            return
        try:
            self._unstage()
            if self._is_held() and (self._receipt_names() or not self._written()[0]):
                self._store.delete([f"{self._temporary}/_written"])
            self._leave()
        finally:
            self.release()

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()

    def _acquire(self) -> None:
        self._store.make_folder(self._temporary)
        self._lock = self._store.lock(f"{self._temporary}/_lock", self._job)
        if self._lock is None:
            raise UsageError(f"another job is writing {self._output}: wait for it, or choose another output")

    def _unstage(self) -> None:
        """The marker goes first: an attempt that finishes late then deletes its own file."""
        self._store.delete([f"{self._staging}/{MARKER}"])
        self._store.delete_tree(self._staging)

    def _is_held(self) -> bool:
        lock = self._lock
        return lock is not None and lock.is_held()

    def _put(self, path: str, data: bytes) -> None:
        """By way of the staging folder, so that a crash leaves no draft outside it."""
        self._store.put(draft := f"{self._staging}/_draft", data)
        self._store.move([(draft, path)])

    def _leave(self) -> None:
        self.release()
        self._store.prune(self._temporary)
        self._store.prune(self._output)

    def check_contents(self, overwrite: bool) -> None:
        """Raise `UsageError` if what is in the output stands in a new job's way."""
        if self._store.stat(self._output):
            raise UsageError(f"the output {self._output} is a file: choose a folder")
        # The job's own staging folder is there if the master died as it took the output.
        own = (f"{TEMPORARY}/_lock", f"{TEMPORARY}/{self._job}/")
        names = [name for name in self._names(self._output) if not name.startswith(own)]
        if names and not overwrite:
            if receipts.NAME not in names and any(name.startswith(f"{TEMPORARY}/") for name in names):
                raise UsageError(
                    f"the output {self._output} is half-written, by a job that was killed: "
                    "go on with --resume, or start again with --overwrite"
                )
            raise UsageError(f"the output {self._output} exists: choose another, or pass --overwrite")
        ours = self._receipt_names() | self._written()[0]
        for name in names:
            if name not in ours and (name == receipts.NAME or name.startswith("part-")):
                raise UsageError(_not_ours(self._output, name))

    def _check_staged(self, files: Sequence[StagedFile], foreign: set[str]) -> None:
        sizes = {file.path: file.size_bytes for file in self._store.walk(self._staging)}
        uses = Counter(file.name for file in files)
        for file in files:
            if not is_inside(file.name) or uses[file.name] > 1:
                raise MachineError(f"{file.name!r} cannot be a file of the output {self._output}")
            if sizes.get(f"{self._staging}/{file.staged}") != file.size_bytes:
                raise MachineError(f"{file.name} is missing from {self._staging}, or is cut short")
            if file.name in foreign:
                raise UsageError(_not_ours(self._output, file.name))

    def _stage_skipped(self, skipped: Sequence[BadRecord]) -> list[StagedFile]:
        if not skipped:
            return []
        self._store.delete([f"{self._staging}/{SKIPPED}"])
        with StagedStream(self._output, self._job, SKIPPED) as stream:
            for bad in skipped:
                row = {
                    "file": bad.path,
                    "position": bad.place,
                    "record": bad.record,
                    "traceback": bad.traceback,
                }
                stream.write(_json(row))
            files = [stream.finish(SKIPPED, len(skipped))]
        make_durable(self._output, self._job, files)
        return files

    def _receipt(self, files: Sequence[StagedFile], counters: Counters) -> Receipt:
        entries = [Entry(file.name, file.size_bytes, file.records, file.checksum) for file in files]
        return Receipt(
            receipts.FORMAT_VERSION,
            files=tuple(entry for entry in entries if entry.name.startswith("part-")),
            counters=dict.fromkeys(BUILT_IN_COUNTERS, 0) | dict(sorted(counters.items())),
            job=self._job,
            extra_files=tuple(entry for entry in entries if not entry.name.startswith("part-")),
        )

    def _is_committed(self) -> bool:
        receipt = read_receipt(self._output)
        return receipt is not None and receipt.job == self._job

    def _receipt_names(self) -> set[str]:
        receipt = read_receipt(self._output)
        return {*receipt.names, receipts.NAME} if receipt else set()

    def _written(self) -> tuple[set[str], bool]:
        """The names that an unfinished commit may have left, and whether it is this job's."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            job, names = json.loads(self._store.get(f"{self._temporary}/_written"))
            return set(filter(is_inside, names)), job == self._job
        return set(), False

    def _names(self, folder: str) -> list[str]:
        return [file.path[len(folder) + 1 :] for file in self._store.walk(folder)]


def delete_names(output: str, names: set[str]) -> None:
    """Delete files of an output, and the folders inside it that this empties."""
    store = store_for(output)
    store.delete(f"{output}/{name}" for name in names)
    folders = set()
    for name in names:
        while name := posixpath.dirname(name):
            folders.add(name)
    for folder in sorted(folders, reverse=True):
        store.prune(f"{output}/{folder}")


def _json(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _not_ours(output: str, name: str) -> str:
    return f"asyncmr did not write {output}/{name} and will not replace it: move it, or choose another output"
