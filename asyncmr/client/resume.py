"""Lets an embedded run go on after a crash.

Such a run keeps its journal and its map output in a folder named after its output, and a log of what
its steps were made from. Each step's id follows from the step itself, so when the same driver runs
again it finds its earlier steps in the journal: finished, or taken up where they stopped.
"""

import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from glob import escape, glob
from typing import Any, Self

from xxhash import xxh3_64_hexdigest

from asyncmr.client.cluster import Cluster, Host
from asyncmr.client.embedded import Embedded, Home
from asyncmr.client.local_modules import local_files
from asyncmr.client.options import Options, PathName
from asyncmr.client.shipping import files_digest, included_files
from asyncmr.client.sources import Source
from asyncmr.client.step import Step
from asyncmr.errors import UsageError
from asyncmr.master.journal import JournalError
from asyncmr.output.receipt import read_receipt
from asyncmr.protocol.jobs import JobStatus, temp_folder
from asyncmr.protocol.wire import PYTHON_VERSION
from asyncmr.scratch import Scratch, default_scratch_dir
from asyncmr.storage import File, absolute, is_url, store_for
from asyncmr.storage.listing import expand
from asyncmr.task.program import Program

_KEPT_SECONDS = 7 * 24 * 3600
_FORMAT_VERSION = 1
_LOG = "steps.jsonl"
_START_AGAIN = "start again with --overwrite in place of --resume"


def _digest(value: object) -> str:
    return xxh3_64_hexdigest(ascii(value).encode())


def _listing_digest(files: Iterable[File]) -> str:
    return _digest([(file.path, file.size_bytes, file.version) for file in files])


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
        path = stem + _digest(output if "://" in output else os.path.realpath(output))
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
        self.note({"identity": os.urandom(6).hex(), "temp_dir": temp_dir, "command": self._command})

    def check_unchanged(self) -> None:
        first, steps = self._entries[0], [entry for entry in self._entries if "code" in entry]
        changed = [name for name, value in self._command.items() if first["command"].get(name) != value]
        for step in steps:
            if files_digest(local_files(step["modules"]) | included_files(step["includes"])) != step["code"]:
                changed.append("code")
            changed += [
                f"input {name}" for name, digest in step["inputs"].items() if _input_digest(name) != digest
            ]
        if changed:
            raise UsageError(
                f"cannot resume: the {changed[0]} changed since the run was cut off. "
                f"Put it back as it was, or {_START_AGAIN}"
            )

    def drop_unchecked_files(self) -> None:
        """A power cut can leave any file short. Map output has checksums, but unpacked code has none."""
        for path in glob(f"{escape(self._scratch.path)}/worker/code-*"):
            shutil.rmtree(path, ignore_errors=True)

    def may_overwrite(self, output: str) -> bool:
        return {"overwrite": True} in self._entries or {"output": output} in self._entries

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


def _input_digest(name: str) -> str | None:
    with suppress(UsageError, OSError):
        return _listing_digest(expand(name))
    return None


def _input_digests(sources: Iterable[Source]) -> dict[str, str]:
    paths = [source for source in sources if isinstance(source.origin, str)]
    return {absolute(source.name): _listing_digest(source.files) for source in paths}


class ResumableCluster(Cluster):
    def __init__(
        self, engine: Embedded, options: Options, host: Host, folder: RunFolder, resuming: bool
    ) -> None:
        super().__init__(engine, options, host)
        self._embedded, self._folder, self._resuming = engine, folder, resuming
        self._repeats: Counter[str] = Counter()
        if resuming:
            folder.drop_unchecked_files()
        if options.overwrite:
            folder.note({"overwrite": True})

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except JournalError as error:
            if not self._resuming:
                raise
            self._folder.delete_results()  # No master will.
            raise UsageError(f"cannot resume: {error}. Instead, {_START_AGAIN}") from None

    def _name_step(self, program: Program, sources: list[Source], output: PathName | None) -> str:
        # A driver may write its own input files, and write them differently this time.
        inputs = [absolute(source.name) for source in sources], _input_digests(sources)
        name = _digest(
            [self._engine.client, self._shipper.fingerprint(program), inputs, output and absolute(output)]
        )
        self._repeats[name] += 1
        return f"{name}-{self._repeats[name]}"

    async def _run_step(self, step: Step) -> JobStatus:
        if self._resuming:
            while status := await self._embedded.follow(step.id, self._host.watcher):
                if not _output_is_gone(step, status):
                    return status
                step = replace(step, id=_digest(step.id))
            if self._folder.may_overwrite(step.output):
                step = replace(step, options=replace(step.options, overwrite=True))
        spec = await self._specify(step)
        self._folder.note(
            {
                "modules": sorted(self._shipper.modules),
                "includes": step.options.includes,
                "code": spec.code.files_digest,
                "inputs": _input_digests(step.sources),
            }
        )
        if not step.temporary:
            self._note_output(step)
        try:
            return await self._engine.run(spec, step.program, self._host.watcher)
        except UsageError as error:
            if not (self._resuming and self._folder.may_overwrite(step.output)):
                raise
            raise UsageError(
                f"cannot resume: the step {step.name} is not what it was before the run was cut off, "
                f"as when it depends on the time or on chance ({error}). Instead, {_START_AGAIN}"
            ) from None

    def _note_output(self, step: Step) -> None:
        """An output that was free is this run's own, so a resumed run may replace what it finds there."""
        with suppress(OSError):  # The master will say what is wrong with it.
            if not store_for(step.output).walk(step.output):
                self._folder.note({"output": step.output})


def _output_is_gone(step: Step, status: JobStatus) -> bool:
    """Whether somebody deleted it after the crash. A temporary result may be the driver's to delete."""
    if status.state == "succeeded":
        return not step.temporary and read_receipt(step.output) is None
    return status.state == "cancelled"
