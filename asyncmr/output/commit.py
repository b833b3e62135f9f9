"""One job's claim on its output folder: taking it, and committing or aborting.

The package's docstring goes through the steps.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from asyncmr.errors import MachineError, Reason, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.admission import check_admission
from asyncmr.output.commit_plan import (
    PLAN,
    CommitPlan,
    is_cut_short,
    new_plan,
    planned_jobs,
    saved_plan,
)
from asyncmr.output.contents import Contents, delete_names
from asyncmr.output.merging import keeping_partitions
from asyncmr.output.named import output_of_receipt
from asyncmr.output.receipt import read_receipt
from asyncmr.output.refusals import OutputBusy, check_no_job_inside
from asyncmr.output.skipped import stage_skipped
from asyncmr.output.staging import MARKER, TEMPORARY, staging_folder
from asyncmr.output.written import WRITTEN, WrittenFiles, own_files, read_written
from asyncmr.storage import Lock, Store, is_served, store_for
from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.jobs import Counters, RunMark, RunSpec
from asyncmr.wire.tables import OutputFiles

log = logging.getLogger("asyncmr.output")

_NOT_SHARED = ". The master and every worker need it at that path, unless the run has --serve-files"


@dataclass(frozen=True, slots=True)
class PlaceInRun:
    """What a claim needs to know of its job's run.

    reuses_staged: the job's tasks may copy what an earlier try has staged, so that stays until the job ends.
    """

    run: RunSpec | None = None
    is_last: bool = False
    reuses_staged: bool = False

    @property
    def mark(self) -> RunMark | None:
        return RunMark(self.run.id, self.run.command, self.is_last) if self.run else None


NO_RUN = PlaceInRun()


class Claim:
    """One job's exclusive right to write an output. Every method blocks.

    keeps_partitions: whether the job has `--overwrite-partitions`.
    readers: for each of the job's outputs, by name, its reader as JSON for the receipt, or "".
    has_plan: whether the commit has saved its plan, after which `finish_commit` can complete it.
    """

    def __init__(
        self,
        output: str,
        job: str,
        keeps_partitions: bool = False,
        readers: Mapping[str, str] | None = None,
        place: PlaceInRun = NO_RUN,
    ) -> None:
        self._output, self._job, self._keeps_partitions = output, job, keeps_partitions
        self._readers, self._place = readers or {}, place
        self._earlier_jobs: list[str] = []
        self._temporary = f"{output}/{TEMPORARY}"
        self._staging = staging_folder(output, job)
        self._lock: Lock | None = None
        self.has_plan = False

    @property
    def _store(self) -> Store:
        return store_for(self._output)

    @property
    def _name_for_user(self) -> str:
        """The output as the user knows it."""
        return self._output

    def take(self, overwrite: bool) -> None:
        """Hold the output for a new job, or raise `UsageError` and leave it as it is."""
        try:
            # Check before locking, so that no lock file is made in a folder that will be refused. But if
            # a job may be running there, try the lock first: "another job is writing" is the better error.
            contents = self._contents()
            if not contents.staging_folders():
                self._check_contents(contents, overwrite)
            self._take_lock(self._job)
            try:
                contents = self._contents()
                if self._keeps_partitions and is_cut_short(contents):
                    self._finish_earlier(planned_jobs(contents)[0])
                    contents = self._contents()
                self._check_contents(contents, overwrite)
            except UsageError:
                self._release_and_tidy()
                raise
            for other in contents.staging_folders():
                if self._place.reuses_staged and other != self._job:
                    self._store.delete([f"{staging_folder(self._output, other)}/{PLAN}"])
                    self._earlier_jobs.append(other)
                else:
                    self._delete_staging_folder(other)
            self._store.make_folder(self._staging)
            self._store.put(f"{self._staging}/{MARKER}", b"")
        except OSError as error:
            self.release()
            advice = "" if is_served(self._output) else _NOT_SHARED
            raise UsageError(
                f"cannot write the output {self._name_for_user}: {error.strerror or error}{advice}",
                reason=Reason.OUTPUT_UNWRITABLE,
            ) from error

    def retake(self) -> None:
        """Hold the output again after the master's restart."""
        self.release()
        self._take_lock(self._job)
        if not self._may_be_committed() and self._store.stat(f"{self._staging}/{MARKER}") is None:
            self._delete_staging_folder(self._job)
            self._release_and_tidy()
            raise UsageError(
                f"the output {self._name_for_user} was deleted or taken over while the master was down"
            )

    def check_contents(self, overwrite: bool) -> None:
        """Raise `UsageError` if what is in the output stands in a new job's way."""
        self._check_contents(self._contents(), overwrite)

    def commit(
        self, outputs: Sequence[OutputFiles], counters: Counters, skipped: Sequence[BadRecord]
    ) -> None:
        """Make the staged files the output. After a failure or a crash, call it again to go on."""
        if not self._is_committed():
            self._check_held()
            self._carry_out(self._saved_plan() or self._new_plan(outputs, counters, skipped))
        self._clean_up()

    def finish(self) -> None:
        """Carry out the plan that this job's failed commit has left."""
        # Under the job's own id, this would take the lock from a master that is still running the job.
        self._take_lock(f"{self._job}, finished by hand")
        try:
            plan = self._saved_plan()
            if plan and not self._is_committed():
                self._carry_out(plan)
            self._clean_up()
        finally:
            self.release()

    def abort(self) -> None:
        """Release the lock, and delete the staged files unless an unfinished commit still needs them."""
        if self._lock is None:
            return
        try:
            if self._store.stat(f"{self._staging}/{PLAN}") and not self._is_committed():
                return
            for job in (*self._earlier_jobs, self._job):
                self._delete_staging_folder(job)
            if self._is_held() and (read_receipt(self._output) or not read_written(self._output).names):
                self._store.delete([f"{self._output}/{WRITTEN}"])
            self._release_and_tidy()
        finally:
            self.release()

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            try:
                lock.release()
            except OSError as error:  # Nothing holds or renews the lock now, so the next job can take it.
                log.warning("cannot delete the lock in %s: %s", self._temporary, error)

    def _finish_earlier(self, job: str) -> None:
        """Complete another job's commit. Only its plan lists the partitions that this job must keep."""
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
            raise UsageError(
                f"the output {self._output} is a file: choose a folder, or pass --single-file",
                reason=Reason.OUTPUT_EXISTS,
            )
        return Contents.read(self._output)

    def _check_contents(self, contents: Contents, overwrite: bool) -> None:
        check_admission(
            contents, self._job, self._readers, self._place.run, overwrite, self._keeps_partitions
        )

    def _new_plan(
        self, outputs: Sequence[OutputFiles], counters: Counters, skipped: Sequence[BadRecord]
    ) -> CommitPlan:
        skipped_files = stage_skipped(self._output, self._job, skipped)
        plan = new_plan(self._output, self._job, outputs, skipped_files, counters, self._readers)
        if self._keeps_partitions:
            plan = keeping_partitions(self._output, plan)
        return replace(plan, receipt=replace(plan.receipt, run=self._place.mark))

    def _saved_plan(self) -> CommitPlan | None:
        plan = saved_plan(self._output, self._job)
        self.has_plan |= plan is not None
        return plan

    def _carry_out(self, plan: CommitPlan) -> None:
        has_begun = read_written(self._output).job == self._job
        contents = Contents.read(self._output)
        old, new = own_files(self._output, plan.named), plan.names
        arriving = {*plan.moves, *plan.named_receipts, receipts.NAME}
        kept = new - arriving
        self._check_staged(plan, contents, has_begun)
        check_no_job_inside(contents, plan.named)
        contents.check_room(arriving, old - kept)
        if not self.has_plan:
            self._store.put(f"{self._staging}/{PLAN}", json.dumps(msgspec.to_builtins(plan)).encode() + b"\n")
            self.has_plan = True
        if not has_begun:
            self._put(WRITTEN, WrittenFiles(self._job, old | new).to_json())
        # The output starts to change here. Receipts go before their files, the outermost first.
        self._store.delete([f"{self._output}/{receipts.NAME}"])
        self._store.delete(f"{self._output}/{name}" for name in old if output_of_receipt(name))
        delete_names(self._output, old - new)
        self._store.move(
            [(f"{self._staging}/{staged}", f"{self._output}/{name}") for name, staged in plan.moves.items()]
        )
        self._check_held()  # A lock in an object store can expire while the store is unavailable.
        for name, receipt in plan.named_receipts.items():
            self._put(name, receipt.to_json())
        self._put(receipts.NAME, plan.receipt.to_json())

    def _check_staged(self, plan: CommitPlan, contents: Contents, has_begun: bool) -> None:
        """Each new file must be whole, in the staging folder or, if an earlier try moved it, in its place."""
        for name, expected_bytes in plan.new_sizes.items():
            size_bytes = contents.file_sizes.get(f"{TEMPORARY}/{self._job}/{plan.moves[name]}")
            if size_bytes is None and has_begun:
                size_bytes = contents.file_sizes.get(name)
            if size_bytes != expected_bytes:
                raise MachineError(f"{name} is missing from {self._staging}, or is cut short")

    def _clean_up(self) -> None:
        try:
            self.abort()
        except OSError as error:  # The output is complete, so the job has not failed.
            log.warning("cannot delete %s: %s", self._temporary, error)

    def _take_lock(self, owner: str) -> None:
        self._store.make_folder(self._temporary)
        self._lock = self._store.lock(f"{self._temporary}/_lock", owner)
        if self._lock is None:
            raise OutputBusy(
                f"another job is writing {self._name_for_user}: wait for it, or choose another output"
            )

    def _is_held(self) -> bool:
        lock = self._lock
        return lock is not None and lock.is_held()

    def _check_held(self) -> None:
        if not self._is_held():
            raise UsageError("it was deleted, or taken over while the master was away")

    def _delete_staging_folder(self, job: str) -> None:
        """The marker is deleted first. An attempt that finishes late misses it, and deletes its own file."""
        folder = staging_folder(self._output, job)
        self._store.delete([f"{folder}/{PLAN}", f"{folder}/{MARKER}"])
        self._store.delete_tree(folder)

    def _release_and_tidy(self) -> None:
        self.release()
        self._store.remove_if_empty(self._temporary)
        self._store.remove_if_empty(self._output)

    def _put(self, name: str, data: bytes) -> None:
        """Write a small file of the output by way of the staging folder, so a crash leaves no stray draft."""
        self._store.put(draft := f"{self._staging}/_draft", data)
        self._store.move([(draft, f"{self._output}/{name}")])

    def _is_committed(self) -> bool:
        receipt = read_receipt(self._output)
        return receipt is not None and receipt.job == self._job

    def _may_be_committed(self) -> bool:
        """Whether a finished commit could be the reason that the staging folder is gone."""
        return self._is_committed()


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
