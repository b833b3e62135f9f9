"""The cache that a command manages itself, so that a later try of the same run repeats no finished work.

    FOLDER/run.json    who the run is: see `RunNote`
    FOLDER/cache/      the entries
    FOLDER/worker-*/   on this machine, the shuffle files of each try

For an embedded run the folder is in the scratch folder, and entries only point at the files where tasks left
them, which costs next to nothing. Files that must outlast their job get hard links, in an *annex* in
`temp_dir` if they are on that disk. On a cluster the folder is in `temp_dir`, and entries hold copies.
"""

import asyncio
import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace

import msgspec

from asyncmr.client.step import Step
from asyncmr.errors import Reason, UsageError
from asyncmr.output.run_marks import digest_of_files
from asyncmr.output.staging import TEMPORARY
from asyncmr.storage import File, is_url, store_for
from asyncmr.storage.cache import CacheFolder
from asyncmr.wire.caching import CachePlace
from asyncmr.wire.jobs import Id, RunId, temp_folder
from asyncmr.wire.runs import RunOutcome

_TRIM_SECONDS = 10.0
LEAST_HELD_BYTES, HELD_STEPS = 2**30, 10


class RunNote(msgspec.Struct, frozen=True):
    """`command` is as in `RunSpec`. `client` names the folders of an embedded run's temporary results.

    `overwrite` says that some try had that flag. `files` has a digest of each single file that the run has
    written, since those have no receipt. `outcome` is that of a try that failed.
    """

    id: RunId
    command: str
    client: Id
    temp_dirs: tuple[str, ...]
    overwrite: bool = False
    files: dict[str, str] = {}
    outcome: RunOutcome | None = None


class KeptWork:
    """`note` is that of an earlier try until `begin`, and this one's after it.

    If it `outlasts_failure`, so do the finished tasks of a step that fails or is cancelled.
    """

    def __init__(self, folder: str, is_embedded: bool, outlasts_failure: bool = False) -> None:
        self.folder, self._is_embedded, self._outlasts_failure = folder, is_embedded, outlasts_failure
        self._store, self._note_path = store_for(folder), f"{folder}/run.json"
        self.note = self.read_note()
        self.has_begun = self.has_finished_steps = self.resumes = False
        self._annex = ""
        self._trimmings: dict[str, _Trimming] = {}

    def read_note(self) -> RunNote | None:
        with suppress(OSError, ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads(self._store.get(self._note_path)), RunNote)
        return None

    def begin(self, note: RunNote, resumes: bool) -> None:
        self.has_begun, self.resumes = True, resumes
        self.write_note(note)

    def write_note(self, note: RunNote) -> None:
        self.note = note
        try:
            self._store.make_folder(self.folder)
            self._store.put(self._note_path, json.dumps(msgspec.to_builtins(note)).encode())
        except OSError as error:
            cure = "set TMPDIR" if self._is_embedded else "give another --temp-dir"
            raise UsageError(
                f"cannot write the scratch file {self._note_path} ({error.strerror or error}): {cure}",
                reason=Reason.MACHINE_FAILED,
            ) from error

    def clear(self, is_stranger: bool = False) -> None:
        """Delete the work, but not the folder. A stranger's object store may be out of this run's reach."""
        for temp_dir in self.note.temp_dirs if self.note and self._is_embedded else ():
            assert self.note is not None
            if not (is_stranger and is_url(temp_dir)):
                store_for(temp_dir).delete_tree(temp_folder(temp_dir, self.note.client))
                store_for(temp_dir).delete_tree(self._annex_in(temp_dir))
        entries = self._store.entries(self.folder)
        for name in entries.folders if entries else ():
            self._store.delete_tree(f"{self.folder}/{name}")
        self.note = None

    def cache_place(self, step: Step) -> CachePlace:
        """Parts get hard links if they may be gone before the run ends: deleted, replaced or joined."""
        place = CachePlace(f"{self.folder}/cache", not self._is_embedded, by_file=False, reads=self.resumes)
        if self._is_embedded and (self._outlasts_failure or not step.is_last or step.single_file):
            self._annex = self._annex or self._prepare_annex(step)
            place = msgspec.structs.replace(
                place, links=True, lasts=self._outlasts_failure, annex=self._annex
            )
        for path in {place.path, place.annex} - {"", *self._trimmings}:
            self._trimmings[path] = _Trimming(CacheFolder(path))
        return place

    def _annex_in(self, temp_dir: str) -> str:
        """Every run of this output has the same, so one is deleted even if the scratch folder was lost."""
        return f"{temp_dir.rstrip('/')}/_{os.path.basename(self.folder)}"

    def _prepare_annex(self, step: Step) -> str:
        """A link needs the same disk as the parts, which the scratch folder often is not."""
        assert self.note is not None
        path = self._annex_in(self.note.temp_dirs[0])
        if (step.run and path.startswith(f"{step.run.output}/")) or (
            is_url(path) and not self._outlasts_failure
        ):
            return ""
        try:
            CacheFolder(path).prepare()
        except UsageError:  # Not every disk can keep a folder private.
            return ""
        return path

    async def before(self, step: Step) -> Step:
        """The step, with the right to replace what an earlier try could have replaced or has written."""
        assert self.note is not None
        if step.temporary or not self.resumes:
            return step
        if self._is_embedded and is_url(step.output):
            await _outlast_lock(f"{step.output}/{TEMPORARY}/_lock", step.id)
        noted = self.note.files.get(step.single_file)
        if self.note.overwrite or (noted and noted == digest_of_files(step.single_file)):
            return replace(step, options=replace(step.options, overwrite=True))
        return step

    async def after(self, step: Step) -> None:
        """Call it for a step that has succeeded."""
        assert self.note is not None
        self.has_finished_steps = True
        if step.single_file and not step.is_last:
            files = self.note.files | {step.single_file: digest_of_files(step.single_file)}
            self.write_note(msgspec.structs.replace(self.note, files=files))
        for trimming in () if step.is_last else list(self._trimmings.values()):
            if trimming.is_due():
                with suppress(OSError):
                    await asyncio.to_thread(trimming.trim)

    def trim(self) -> None:
        """Call it when a try has failed, or a run that keeps changing and failing would fill the disk."""
        for trimming in self._trimmings.values():
            trimming.trim()


class _Trimming:
    """Bounds the data that only the cache holds, as a long loop deletes its results. The oldest goes."""

    def __init__(self, cache: CacheFolder) -> None:
        self._cache, self._looked_at = cache, time.monotonic()
        self._seen: set[str] = set()
        self._most_new_bytes = 0

    def is_due(self) -> bool:
        """Listing the cache after each step would slow a loop of small ones."""
        if is_due := time.monotonic() - self._looked_at >= _TRIM_SECONDS:
            self._looked_at = time.monotonic()
        return is_due

    def trim(self) -> None:
        files = [file for item in self._cache.items() for file in item.files if file.path.endswith(".data")]
        new_bytes = sum(file.size_bytes for file in files if file.path not in self._seen)
        self._seen = {file.path for file in files}
        self._most_new_bytes = max(self._most_new_bytes, new_bytes)
        held = list(filter(_has_one_name, files))
        room_bytes = max(LEAST_HELD_BYTES, HELD_STEPS * self._most_new_bytes)
        if not is_url(self._cache.path):
            free_bytes = shutil.disk_usage(self._cache.path).free + sum(file.size_bytes for file in held)
            room_bytes = min(room_bytes, free_bytes // 4)
        self._cache.store.delete(
            [file.path for file in held if (room_bytes := room_bytes - file.size_bytes) < 0]
        )


def _has_one_name(file: File) -> bool:
    return is_url(file.path) or os.stat(file.path).st_nlink == 1


async def _outlast_lock(path: str, owner: str) -> None:
    """In an object store, the lock of a try that was killed stays until it has gone stale."""
    from asyncmr.storage.lease import REFRESH_SECONDS, STALE_SECONDS

    store, deadline = store_for(path), time.monotonic() + STALE_SECONDS + REFRESH_SECONDS
    with suppress(OSError):  # The master will say what is wrong with the store.
        while await asyncio.to_thread(store.stat, path) and time.monotonic() < deadline:
            if lock := await asyncio.to_thread(store.lock, path, owner):
                await asyncio.to_thread(lock.release)
                return
            await asyncio.sleep(1)
