"""What an embedded run keeps for `--resume`, in a scratch folder named after its output.

Beside the journal and the map output is a log of what the run and its steps were made from.
"""

import json
import os
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from glob import escape, glob
from typing import Any

from xxhash import xxh3_64_hexdigest

from asyncmr.client.embedded import Home
from asyncmr.client.local_modules import local_files
from asyncmr.client.shipping import files_digest, included_files
from asyncmr.errors import UsageError
from asyncmr.output.receipt import read_receipt
from asyncmr.plan.inputs import ListedInput
from asyncmr.process.software import own_digest, packages_digest
from asyncmr.storage import File, absolute, is_url, store_for
from asyncmr.storage.listing import Listing
from asyncmr.storage.scratch import Scratch, default_scratch_dir
from asyncmr.wire.jobs import temp_folder
from asyncmr.wire.messages import PYTHON_VERSION

_KEPT_SECONDS = 7 * 24 * 3600
_FORMAT_VERSION = 1
_HASHED_FILES, _HASHED_BYTES = 100, 8 * 2**20
_LOG = "steps.jsonl"
START_AGAIN = "start again with --overwrite in place of --resume"


def digest(value: object) -> str:
    return xxh3_64_hexdigest(ascii(value).encode())


def _listing_digest(files: Iterable[File]) -> str:
    return digest([(file.path, *file.content_mark) for file in files])


def exact_digest(files: Sequence[File]) -> str:
    """Also differs for a file that was rewritten with its size and modification time kept.

    The change time shows that, but so do the contents of a small input, and with no false alarm.
    """
    is_small = len(files) <= _HASHED_FILES and sum(file.size_bytes for file in files) <= _HASHED_BYTES
    if is_small and not any(is_url(file.path) for file in files):
        with suppress(OSError):
            return digest([xxh3_64_hexdigest(store_for(file.path).get(file.path)) for file in files])
    return digest([file.version for file in files])


def _read_log(folder: str) -> list[dict[str, Any]]:
    entries = []
    with suppress(FileNotFoundError, ValueError), open(f"{folder}/{_LOG}") as log:
        for line in log:
            entries.append(json.loads(line))
    return entries


def _delete_results(entries: list[dict[str, Any]], local_only: bool = False) -> None:
    """The temporary results of a dead run. Another run's object store may be out of this one's reach."""
    if entries and not (local_only and is_url(entries[0]["temp_dir"])):
        folder = temp_folder(entries[0]["temp_dir"], entries[0]["identity"])
        store_for(folder).delete_tree(folder)


class RunFolder:
    """Locked while the run lives. `command` says, by name, what a resumed run must have the same."""

    def __init__(self, output: str, command: Mapping[str, str]) -> None:
        stem = f"{default_scratch_dir()}/asyncmr-run-{os.geteuid()}-"
        self._command = {
            **command,
            "version of asyncmr": _FORMAT_VERSION,
            "version of Python": PYTHON_VERSION,
        }
        path = stem + digest(output if "://" in output else os.path.realpath(output))
        for other in glob(f"{escape(stem)}*"):
            with suppress(OSError):
                if time.time() - os.stat(other).st_mtime > _KEPT_SECONDS and (old := Scratch.hold(other)):
                    _delete_results(_read_log(other), local_only=True)
                    old.delete()
        try:
            os.makedirs(path, 0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot write scratch files in {path} ({error.strerror}): set TMPDIR"
            ) from error
        scratch = Scratch.hold(path)
        if scratch is None:
            raise UsageError(f"another job is writing {output}: wait for it, or choose another output")
        self._scratch, self._log = scratch, f"{path}/{_LOG}"
        self._entries = _read_log(path)

    @property
    def can_resume(self) -> bool:
        return bool(self._entries)

    @property
    def home(self) -> Home:
        return Home(self._scratch.path, self._entries[0]["identity"])

    def delete_results(self) -> None:
        _delete_results(self._entries)

    def start_anew(self, temp_dir: str) -> None:
        self.delete_results()
        for part in ("master", "worker"):
            shutil.rmtree(f"{self._scratch.path}/{part}", ignore_errors=True)
        self._entries = []
        first = {"identity": os.urandom(6).hex(), "temp_dir": temp_dir, "command": self._command}
        self.note(first | {"software": own_digest() + packages_digest()})

    def check_unchanged(self) -> None:
        first, steps = self._entries[0], [entry for entry in self._entries if "code" in entry]
        changed = [name for name, value in self._command.items() if first["command"].get(name) != value]
        # After an upgrade every step runs again anyway, and its digests may be computed in another way.
        for step in steps if first.get("software") == own_digest() + packages_digest() else ():
            if files_digest(local_files(step["modules"]) | included_files(step["includes"])) != step["code"]:
                changed.append("code")
            changed += [
                f"input {name}"
                for name, digest in step["inputs"].items()
                if _input_digest(name, set(step["passed_over"][name])) != digest
            ]
        if changed:
            raise UsageError(
                f"cannot resume: the {changed[0]} changed since the run was cut off. "
                f"Put it back as it was, or {START_AGAIN}"
            )

    def drop_unchecked_files(self) -> None:
        """A power cut can leave any file short. Map output has checksums, but unpacked code has none."""
        for path in glob(f"{escape(self._scratch.path)}/worker/code-*"):
            shutil.rmtree(path, ignore_errors=True)

    def may_overwrite(self, output: str) -> bool:
        free = {entry["output"] for entry in self._entries if entry.get("was_free")}
        if {"overwrite": True} in self._entries:
            return True
        if self.writer_of_file(output):
            return True
        return output in free and (read_receipt(output) is None or self._wrote(output))

    def note_file(self, job: str, path: str) -> None:
        """A single file has no receipt that could say which job wrote it."""
        self.note({"file": path, "by": job, "mark": _file_mark(path)})

    def writer_of_file(self, path: str) -> str | None:
        """The job of this run that wrote the file as it is now."""
        mark = _file_mark(path)
        noted = (entry for entry in reversed(self._entries) if entry.get("file") == path)
        return next((entry["by"] for entry in noted if mark and entry["mark"] == mark), None)

    def has_noted_file_of(self, job: str) -> bool:
        return any(entry.get("by") == job for entry in self._entries)

    def _wrote(self, output: str) -> bool:
        """Whether the output is complete, and is this run's and not another's."""
        receipt = read_receipt(output)
        return receipt is not None and receipt.job in self.outputs_by_job()

    def outputs_by_job(self) -> dict[str, str]:
        return {entry["job"]: entry["output"] for entry in self._entries if "job" in entry}

    def note(self, entry: dict[str, Any]) -> None:
        if entry in self._entries:
            return
        self._entries.append(entry)
        text = "".join(json.dumps(each) + "\n" for each in self._entries)
        try:
            store_for(self._log).put(self._log, text.encode())
        except OSError as error:
            raise UsageError(
                f"cannot write the scratch file {self._log} ({error.strerror}): set TMPDIR"
            ) from error

    def release(self) -> None:
        """Leave the folder for a later run, if it has anything to resume."""
        if self._entries:
            self._scratch.release()
        else:
            self.delete()

    def delete(self) -> None:
        self._entries = []
        self._scratch.delete()


def _file_mark(path: str) -> str | None:
    file = store_for(path).stat(path)
    return _listing_digest([file]) if file else None


def _input_digest(name: str, passed_over: set[str]) -> str | None:
    def choose(folders: list[str]) -> set[str]:
        return set(folders) - passed_over

    with suppress(UsageError, OSError):
        return _listing_digest(Listing(name).files(choose if passed_over else None))
    return None


def input_digests(sources: Iterable[ListedInput]) -> dict[str, str]:
    paths = [source for source in sources if isinstance(source.origin, str)]
    return {absolute(source.name): _listing_digest(source.found.listed) for source in paths}


def folders_passed_over(sources: Iterable[ListedInput]) -> dict[str, list[str]]:
    """For each of those inputs, the partitions that its reader's `where=` left out."""
    paths = [source for source in sources if isinstance(source.origin, str)]
    return {absolute(source.name): list(source.found.passed_over) for source in paths}
