"""Holding an output folder, and turning the winners' staged files into its contents.

    OUT/_temporary/_lock      held by the one job that may write here
    OUT/_temporary/_written   names that asyncmr may have put in OUT, kept while no receipt lists them
    OUT/_temporary/JOB/       the attempts' files
    OUT/_temporary/JOB/_plan  which of them go where, and the receipt that they will get

A commit checks all that it can, saves its plan, and only then changes OUT. `_SUCCESS` is absent from
the first change until the last. Every step can be repeated after a crash. Once the plan is saved, a
failure leaves the staged files where they are, and `finish_commit` needs nothing else.

A job that replaces only some partitions puts those that it keeps in its plan's receipt. While `_SUCCESS` is
absent nothing else lists them, so the next such job carries out an unfinished plan before it starts.
"""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from asyncmr.errors import MachineError, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.commit_plan import (
    PLAN,
    SKIPPED,
    CommitPlan,
    is_cut_short,
    planned_jobs,
    receipt_for,
    saved_plan,
)
from asyncmr.output.contents import UNFINISHED, Contents, delete_names
from asyncmr.output.merging import merged
from asyncmr.output.receipt import is_inside, read_receipt
from asyncmr.output.refusals import OutputBusy, check_partitions_known, occupied
from asyncmr.output.staging import EXTRA, MARKER, TEMPORARY, StagedStream, make_durable, staging_folder
from asyncmr.storage import Lock, Store, store_for
from asyncmr.wire.attempts import BadRecord, StagedFile, TableSchema
from asyncmr.wire.jobs import Counters
from asyncmr.wire.tables import OutputFiles

log = logging.getLogger("asyncmr.output")


class Claim:
    """One job's hold on an output. Every method blocks."""

    def __init__(self, output: str, job: str, keeps_partitions: bool = False) -> None:
        self._output, self._job, self._keeps_partitions = output, job, keeps_partitions
        self._temporary = f"{output}/{TEMPORARY}"
        self._staging = staging_folder(output, job)
        self._lock: Lock | None = None
        self.has_plan = False

    @property
    def _store(self) -> Store:
        return store_for(self._output)

    @property
    def _shown(self) -> str:
        """The output as the user knows it."""
        return self._output

    def take(self, overwrite: bool) -> None:
        """Hold the output for a new job, or raise `UsageError` and leave it as it is."""
        try:
            # Nothing is made in somebody else's folder. Where a job may be running, the lock speaks first.
            contents = self._contents()
            if not contents.staging_folders():
                self._check_contents(contents, overwrite)
            self._acquire(self._job)
            try:
                contents = self._contents()
                if self._keeps_partitions and is_cut_short(contents):
                    self._finish_earlier(planned_jobs(contents)[0])
                    contents = self._contents()
                self._check_contents(contents, overwrite)
            except UsageError:
                self._leave()
                raise
            for other in contents.staging_folders():
                self._unstage(other)
            self._store.make_folder(self._staging)
            self._store.put(f"{self._staging}/{MARKER}", b"")
        except OSError as error:
            self.release()
            raise UsageError(
                f"cannot write the output {self._shown}: {error.strerror or error}. "
                "The master and every worker need it at that path"
            ) from error

    def retake(self) -> None:
        """Hold the output again after the master's restart."""
        self.release()
        self._acquire(self._job)
        if not self._may_be_committed() and self._store.stat(f"{self._staging}/{MARKER}") is None:
            self._unstage(self._job)
            self._leave()
            raise UsageError(f"the output {self._shown} was deleted or taken over while the master was down")

    def check_contents(self, overwrite: bool) -> None:
        """Raise `UsageError` if what is in the output stands in a new job's way."""
        self._check_contents(self._contents(), overwrite)

    def commit(
        self, outputs: Sequence[OutputFiles], counters: Counters, skipped: Sequence[BadRecord]
    ) -> None:
        files = [file for each in outputs for file in each.files]
        if not self._is_committed():
            self._check_held()
            plan = self._saved_plan() or self._new_plan(
                [*files, *self._stage_skipped(skipped)], counters, outputs[0].table
            )
            self._carry_out(plan)
        self._clean_up()

    def finish(self) -> None:
        """Carry out the plan that this job's failed commit has left."""
        self._acquire(f"{self._job}, finished by hand")  # The job's own name would take a live lock.
        try:
            plan = self._saved_plan()
            if plan and not self._is_committed():
                self._carry_out(plan)
            self._clean_up()
        finally:
            self.release()

    def abort(self) -> None:
        """Let go, and delete what is staged unless a commit still needs it. The output stays as it is."""
        if self._lock is None:
            return
        try:
            if self._store.stat(f"{self._staging}/{PLAN}") and not self._is_committed():
                return
            self._unstage(self._job)
            if self._is_held() and (self._receipt_names() or not self._written()[0]):
                self._store.delete([f"{self._temporary}/_written"])
            self._leave()
        finally:
            self.release()

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            try:
                lock.release()
            except OSError as error:  # It is no longer kept, so the next job can take it.
                log.warning("cannot delete the lock in %s: %s", self._temporary, error)

    def _finish_earlier(self, job: str) -> None:
        earlier = Claim(self._output, job)
        earlier._lock = self._lock
        try:
            if plan := earlier._saved_plan():
                earlier._carry_out(plan)
        except MachineError as error:
            raise UsageError(
                f"cannot finish the commit that was cut short in {self._output}: {error}. "
                "Write the whole table again with --overwrite"
            ) from None

    def _contents(self) -> Contents:
        if self._store.find(self._output):
            raise UsageError(f"the output {self._output} is a file: choose a folder, or pass --single-file")
        return Contents.read(self._output)

    def _check_contents(self, contents: Contents, overwrite: bool) -> None:
        contents.staging_folders()
        # The job's own staging folder is there if the master died as it took the output.
        own = (f"{TEMPORARY}/_lock", f"{TEMPORARY}/{self._job}/", UNFINISHED)
        names = [name for name in contents.names if not name.startswith(own)]
        if self._keeps_partitions:
            check_partitions_known(contents)
        elif names and not overwrite:
            raise occupied(contents, names)
        ours = self._receipt_names() | self._written()[0]
        # The parts' names are not known yet, so every name that one could get must be free.
        reserved = [name for name in (*names, *contents.folders) if name.startswith("part-")]
        contents.check_room([*reserved, receipts.NAME, SKIPPED], ours, new_folders=[EXTRA])

    def _new_plan(
        self, files: Sequence[StagedFile], counters: Counters, table: TableSchema | None
    ) -> CommitPlan:
        receipt = receipt_for(self._output, self._job, files, counters, table)
        if self._keeps_partitions:
            contents = self._contents()
            check_partitions_known(contents)
            if old := read_receipt(self._output):
                receipt = merged(contents, old, receipt)
        listed = set(receipt.names)
        return CommitPlan({file.name: file.staged for file in files if file.name in listed}, receipt)

    def _saved_plan(self) -> CommitPlan | None:
        plan = saved_plan(self._output, self._job)
        self.has_plan |= plan is not None
        return plan

    def _carry_out(self, plan: CommitPlan) -> None:
        old, begun = self._written()
        old |= self._receipt_names()
        contents, new = Contents.read(self._output), set(plan.receipt.names)
        self._check_staged(plan, contents, begun)
        contents.check_room({*plan.moves, receipts.NAME}, old - (new - plan.moves.keys()))
        if not self.has_plan:
            self._store.put(f"{self._staging}/{PLAN}", _json(msgspec.to_builtins(plan)))
            self.has_plan = True
        if not begun:
            self._put(f"{self._temporary}/_written", _json([self._job, sorted(old | new)]))
        self._store.delete([f"{self._output}/{receipts.NAME}"])
        delete_names(self._output, old - new)
        self._store.move(
            [(f"{self._staging}/{staged}", f"{self._output}/{name}") for name, staged in plan.moves.items()]
        )
        self._check_held()  # A lease can run out while the store is unavailable.
        self._put(f"{self._output}/{receipts.NAME}", plan.receipt.to_json())

    def _check_staged(self, plan: CommitPlan, contents: Contents, begun: bool) -> None:
        for entry in plan.receipt.own_entries:
            size_bytes = contents.file_sizes.get(f"{TEMPORARY}/{self._job}/{plan.moves[entry.name]}")
            if size_bytes is None and begun:
                size_bytes = contents.file_sizes.get(entry.name)
            if size_bytes != entry.bytes:
                raise MachineError(f"{entry.name} is missing from {self._staging}, or is cut short")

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

    def _clean_up(self) -> None:
        try:
            self.abort()
        except OSError as error:  # The output is complete, so the job has not failed.
            log.warning("cannot delete %s: %s", self._temporary, error)

    def _acquire(self, owner: str) -> None:
        self._store.make_folder(self._temporary)
        self._lock = self._store.lock(f"{self._temporary}/_lock", owner)
        if self._lock is None:
            raise OutputBusy(f"another job is writing {self._shown}: wait for it, or choose another output")

    def _is_held(self) -> bool:
        lock = self._lock
        return lock is not None and lock.is_held()

    def _check_held(self) -> None:
        if not self._is_held():
            raise UsageError("it was deleted, or taken over while the master was away")

    def _unstage(self, job: str) -> None:
        """The marker goes before the files: an attempt that finishes late then deletes its own."""
        folder = staging_folder(self._output, job)
        self._store.delete([f"{folder}/{PLAN}", f"{folder}/{MARKER}"])
        self._store.delete_tree(folder)

    def _leave(self) -> None:
        self.release()
        self._store.prune(self._temporary)
        self._store.prune(self._output)

    def _put(self, path: str, data: bytes) -> None:
        """By way of the staging folder, so that a crash leaves no draft outside it."""
        self._store.put(draft := f"{self._staging}/_draft", data)
        self._store.move([(draft, path)])

    def _is_committed(self) -> bool:
        receipt = read_receipt(self._output)
        return receipt is not None and receipt.job == self._job

    def _may_be_committed(self) -> bool:
        return self._is_committed()

    def _receipt_names(self) -> set[str]:
        receipt = read_receipt(self._output)
        return {*receipt.names, receipts.NAME} if receipt else set()

    def _written(self) -> tuple[set[str], bool]:
        """The names that an unfinished commit may have left, and whether it is this job's."""
        with suppress(FileNotFoundError, ValueError, msgspec.ValidationError):
            plain = json.loads(self._store.get(f"{self._temporary}/_written"))
            job, names = msgspec.convert(plain, tuple[str, list[str]])
            return set(filter(is_inside, names)), job == self._job
        return set(), False


def finish_commit(output: str) -> None:
    """Complete the commit that failed or was cut short in `output`. No task runs again."""
    jobs = planned_jobs(Contents.read(output))
    if not jobs:
        raise UsageError(f"{output} has no unfinished commit")
    Claim(output, jobs[0]).finish()


def commit_failure(output: str, error: Exception, has_plan: bool) -> str:
    """What to tell the user about a commit that has raised `error`."""
    message = f"cannot commit the output {output}: {error}"
    if has_plan and isinstance(error, OSError):
        return f"{message}. Its parts are kept: once that is mended, run `asyncmr commit {output}`"
    return message


def _json(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"
