"""`--single-file`: an output that is one file, renamed into place.

The job claims a hidden folder beside the file, which holds the lock and the staged files while it runs. If
the job has side files or skipped records, they are committed to that folder. So is the mark of a run with a
name. Otherwise it is deleted.
"""

from collections.abc import Sequence

from asyncmr.errors import MachineError, Reason, UsageError
from asyncmr.output import receipt as receipts
from asyncmr.output.commit import NO_RUN, Claim, PlaceInRun
from asyncmr.output.contents import delete_names
from asyncmr.output.refusals import exists
from asyncmr.output.run_marks import folder_beside as folder_beside
from asyncmr.output.run_marks import mark_done
from asyncmr.output.staging import checksum_of, staging_folder
from asyncmr.output.written import own_files
from asyncmr.storage import store_for
from asyncmr.wire.attempts import BadRecord, StagedFile
from asyncmr.wire.jobs import Counters, JobSpec
from asyncmr.wire.tables import OutputFiles, is_part


def claim_for(job: JobSpec) -> Claim:
    """The claim for a job's output, be that a folder or a single file."""
    settings, cache = job.settings, job.settings.cache
    place = PlaceInRun(job.run, job.is_last, reuses_staged=bool(cache and cache.reads and not cache.copies))
    if settings.single_file:
        return FileClaim(job.output, job.id, settings.single_file, settings.overwrite, place)
    return Claim(job.output, job.id, settings.overwrite_partitions, job.outputs, place)


class FileClaim(Claim):
    """A claim on the hidden `folder`, whose commit moves the job's one part to `path`."""

    def __init__(self, folder: str, job: str, path: str, overwrite: bool, place: PlaceInRun = NO_RUN) -> None:
        super().__init__(folder, job, place=place)
        self._path, self._overwrite = path, overwrite

    @property
    def _name_for_user(self) -> str:
        return self._path

    def take(self, overwrite: bool) -> None:
        # A resumed job may find the file that it is about to write. `commit` accepts only that very one.
        resumes = self._place.run is not None and self._place.run.resumes
        try:
            self._check_path(overwrite or resumes)
        except OSError as error:
            raise UsageError(
                f"cannot write the output {self._path}: {error.strerror or error}",
                reason=Reason.OUTPUT_UNWRITABLE,
            ) from error
        super().take(overwrite=True)

    def check_contents(self, overwrite: bool) -> None:
        self._check_path(overwrite)
        super().check_contents(overwrite=True)

    def commit(
        self, outputs: Sequence[OutputFiles], counters: Counters, skipped: Sequence[BadRecord]
    ) -> None:
        if any(each.name for each in outputs):
            raise UsageError("--single-file writes one file, and this job has named outputs")
        files = [file for each in outputs for file in each.files]
        parts = [file for file in files if is_part(file)]
        if len(parts) != 1:
            raise MachineError(f"the job has {len(parts)} parts for the single file {self._path}")
        self._move_into_place(parts[0])
        extra_files = [file for file in files if not is_part(file)]
        if extra_files or skipped:
            super().commit([OutputFiles("", tuple(extra_files), None)], counters, skipped)
        else:
            # Side files of the file that was replaced must not be taken for this job's.
            old = own_files(self._output)
            delete_names(self._output, old - {receipts.NAME})
            delete_names(self._output, old & {receipts.NAME})
            self._clean_up()
        if (mark := self._place.mark) and mark.command and mark.done:
            mark_done(self._path, mark, counters)

    def _move_into_place(self, part: StagedFile) -> None:
        staged = f"{staging_folder(self._output, self._job)}/{part.staged}"
        found = self._store.stat(staged)
        if found is None or found.size_bytes != part.size_bytes:
            if not self._is_in_place(part):
                raise MachineError(f"{staged} is missing, or is cut short")
            return
        # An object store moves by copying and deleting. After a crash in between, the file there is ours.
        self._check_path(self._overwrite or self._is_in_place(part))
        self._check_held()
        self._store.move([(staged, self._path)])

    def _is_in_place(self, part: StagedFile) -> bool:
        file = self._store.stat(self._path)
        return file is not None and file.size_bytes == part.size_bytes and checksum_of(file) == part.checksum

    def _may_be_committed(self) -> bool:
        """A single file has no receipt, so `commit` will compare its checksum with the part's."""
        return self._store.stat(self._path) is not None

    def _check_path(self, overwrite: bool) -> None:
        store = store_for(self._path)
        if store.stat(self._path):
            if not overwrite:
                raise exists(self._path)
        elif store.exists(self._path):
            raise UsageError(
                f"the output {self._path} is a folder or a device, which --single-file will not replace: "
                "give a file's name",
                reason=Reason.OUTPUT_EXISTS,
            )
