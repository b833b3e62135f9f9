"""`--resume` and `--run-id`: finding the earlier try of a run, and making sure that only one try is going.

A try that goes on with a run keeps the run's id, and submits every step again. The steps find their finished
tasks in a cache (`client/kept_work.py`), and may replace outputs whose receipts have that id.

Tries take turns by a lock on the kept work's folder, or on a cluster by asking the master.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import escape, glob
from typing import TYPE_CHECKING

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from asyncmr.client.engine import Watcher
from asyncmr.client.kept_work import KeptWork, RunNote
from asyncmr.client.run import Run, failure
from asyncmr.client.terminal import say
from asyncmr.errors import Reason, UsageError
from asyncmr.output.refusals import OutputBusy
from asyncmr.output.run_marks import read_mark
from asyncmr.storage import is_url, store_for
from asyncmr.storage.scratch import Scratch, default_scratch_dir
from asyncmr.wire.runs import RunOutcome

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote

_KEPT_SECONDS = 7 * 24 * 3600
_POLL_SECONDS = 0.1
# A try notes who it is just after it has taken the lock.
_UNNAMED_HOLDER_SECONDS = 3.0
# No task of the step has run, so the command may be mended and keep its name.
_REFUSALS = (Reason.BAD_JOB_FILE, Reason.INPUT_MISSING, Reason.OUTPUT_EXISTS, Reason.OUTPUT_BUSY)


class LeftToAnother(Exception):
    """Another try has ended the run, or with no `outcome`, is going on with it."""

    def __init__(self, outcome: RunOutcome | None) -> None:
        self.outcome = outcome


def digest(value: object) -> str:
    return xxh3_64_hexdigest(ascii(value).encode())


@dataclass(frozen=True, slots=True)
class Try:
    """One command's go at a run. It `continues` an earlier one if it has `--resume` or `--run-id`."""

    run: Run
    command: str
    continues: bool
    temp_dir: str
    overwrite: bool
    detaches: bool

    def stop_if_done(self) -> None:
        """Raise `LeftToAnother` if the run has a name, and its output says that it is done."""
        spec, mark = self.run.spec, None
        with suppress(OSError):  # Writing the output will fail too, and say more.
            mark = read_mark(spec.output) if spec.command else None
        if mark and mark.id == spec.id:
            self._check_command(mark.command)
            if mark.done:
                raise LeftToAnother(RunOutcome("succeeded", counters=mark.counters or {}))

    @contextmanager
    def keeping_here(self) -> Iterator[KeptWork]:
        """Hold the output's folder in the scratch folder. `begin` may be called at once."""
        output = self.run.spec.output
        stem = f"{default_scratch_dir()}/asyncmr-run-{os.geteuid()}-"
        _delete_abandoned(stem)
        scratch = self._hold(stem + digest(output if is_url(output) else os.path.realpath(output)))
        try:
            kept = KeptWork(scratch.path, is_embedded=True, outlasts_failure=self.continues)
            with self._keeping(kept, scratch.delete):
                yield kept
        finally:
            scratch.release()

    @contextmanager
    def keeping_on_cluster(self) -> Iterator[KeptWork]:
        """`take_turn` has to come before `begin`."""
        folder = self._folder_on_cluster
        if folder.startswith(f"{self.run.spec.output}/"):
            raise UsageError(
                "--resume and --run-id keep their work in --temp-dir: give one outside the output"
            )
        with self._keeping(
            KeptWork(folder, is_embedded=False), lambda: store_for(folder).delete_tree(folder)
        ) as kept:
            yield kept

    def has_work_on_cluster(self) -> bool:
        return KeptWork(self._folder_on_cluster, is_embedded=False).note is not None

    async def take_turn(self, remote: Remote, watcher: Watcher | None) -> None:
        """Become the run's client on the master. With no `watcher`, do not wait for another that is."""
        while (await remote.begin_run(self.run.spec)).client != remote.client:
            if watcher is None:
                raise LeftToAnother(None)
            say(f"Joining the run {self.run.spec.id}, which is going")
            outcome = (await remote.wait_for_run(self.run.spec.id, watcher)).outcome
            if outcome and outcome.state != "stopped":
                raise LeftToAnother(outcome)
        self.run.is_open = True
        self.stop_if_done()

    def begin(self, kept: KeptWork, check_output: Callable[[], None]) -> None:
        """Go on from the kept work, or start anew. `check_output` raises if a new run may not write it."""
        self.stop_if_done()
        spec = self.run.spec
        note = kept.note = kept.read_note()
        if self.continues and note and note.id == spec.id:
            self._check_command(note.command)
            self.run.spec = replace(spec, resumes=True)
            temp_dirs = tuple(dict.fromkeys([*note.temp_dirs, self.temp_dir]))
            note = replace(
                note, temp_dirs=temp_dirs, overwrite=note.overwrite or self.overwrite, outcome=None
            )
            kept.begin(replace(note, command=spec.command), resumes=True)
        else:
            self.run.spec = replace(spec, resumes=False)
            check_output()
            kept.clear()
            note = RunNote(spec.id, spec.command, os.urandom(6).hex(), (self.temp_dir,), self.overwrite)
            kept.begin(note, resumes=False)

    @property
    def _folder_on_cluster(self) -> str:
        spec = self.run.spec
        return f"{self.temp_dir.rstrip('/')}/_asyncmr-kept-{digest((spec.output, spec.command and spec.id))}"

    @contextmanager
    def _keeping(self, kept: KeptWork, delete_folder: Callable[[], None]) -> Iterator[KeptWork]:
        spec, note, outcome, goes_on = self.run.spec, kept.note, None, False
        if self.continues and note and not spec.command:
            command = self.command if note.command == self.command else ""
            self.run.spec = replace(spec, id=note.id, command=command)
        try:
            yield kept
        except BaseException as error:
            outcome = outcome_of(error)
            is_done = isinstance(error, LeftToAnother) and error.outcome is not None
            goes_on = self.detaches and outcome is None and not is_done
            raise
        finally:
            with suppress(OSError, UsageError):
                if not (goes_on or self._is_worth_keeping(kept, outcome)):
                    kept.clear()
                    delete_folder()
                elif kept.has_begun and kept.note and outcome:
                    kept.write_note(replace(kept.note, outcome=outcome))
                    kept.trim()

    def _is_worth_keeping(self, kept: KeptWork, failed: RunOutcome | None) -> bool:
        if not kept.has_begun:
            note = kept.read_note()  # It is another try's.
            return note is not None and (failed is not None or note.id != self.run.spec.id)
        if failed is None or not self.continues:
            return False
        # A driver may have written files of its own, which only a later try of it may replace.
        may_have_worked = kept.resumes or kept.has_finished_steps or self.run.spec.is_driver
        return may_have_worked or failed.reason not in _REFUSALS

    def _hold(self, path: str) -> Scratch:
        """A named run waits for another try of itself, and ends as that one does."""
        spec, has_joined, known_at = self.run.spec, False, time.monotonic()
        while not (scratch := _hold_folder(path)):
            self.stop_if_done()
            note = KeptWork(path, is_embedded=True).note
            if spec.command and note and note.id == spec.id:
                self._check_command(note.command)
                if not has_joined:
                    say(f"Joining the run {spec.id}, which is going")
                has_joined, known_at = True, time.monotonic()
            elif not spec.command or time.monotonic() - known_at > _UNNAMED_HOLDER_SECONDS:
                raise OutputBusy(
                    f"another job is writing {spec.output}: wait for it, or choose another output"
                )
            time.sleep(_POLL_SECONDS)
        note = KeptWork(path, is_embedded=True).note if has_joined else None
        if note and note.id == spec.id and note.outcome:
            scratch.release()
            raise LeftToAnother(note.outcome)
        return scratch

    def _check_command(self, command: str) -> None:
        spec = self.run.spec
        if spec.command and command != spec.command:
            raise UsageError(
                f"the run {spec.id} of {spec.output} had another job file, inputs or parameters: "
                "give another --run-id",
                reason=Reason.RUN_ID_TAKEN,
            )


def outcome_of(error: BaseException) -> RunOutcome | None:
    """As `failure`, also for a run that another try has ended."""
    if not isinstance(error, LeftToAnother):
        return failure(error)
    return error.outcome if error.outcome and error.outcome.state != "succeeded" else None


def _hold_folder(path: str) -> Scratch | None:
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot write scratch files in {path} ({error.strerror}): set TMPDIR",
            reason=Reason.MACHINE_FAILED,
        ) from error
    return Scratch.hold(path)


def _delete_abandoned(stem: str) -> None:
    for path in glob(f"{escape(stem)}*"):
        with suppress(OSError):
            if time.time() - os.stat(path).st_mtime > _KEPT_SECONDS and (old := Scratch.hold(path)):
                KeptWork(path, is_embedded=True).clear(is_stranger=True)
                old.delete()
