"""Writing a file in the job's staging folder, where it stays until the commit moves or deletes it."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import xxhash

from asyncmr.errors import MachineError
from asyncmr.formats.ranges import stored_pieces
from asyncmr.storage import File, store_for
from asyncmr.wire.attempts import StagedFile
from asyncmr.wire.tables import EXTRA as EXTRA

TEMPORARY = "_temporary"
MARKER = "_staging"
_READ_BYTES = 2**20


def staging_folder(output: str, job: str) -> str:
    return f"{output}/{TEMPORARY}/{job}"


def checksum_text(checksum: xxhash.xxh3_64) -> str:
    return f"xxh3:{checksum.hexdigest()}"


def checksum_of(file: File) -> str:
    checksum = xxhash.xxh3_64()
    with store_for(file.path).open(file) as stream:
        for data in stored_pieces(stream, file.size_bytes, _READ_BYTES):
            checksum.update(data)
    return checksum_text(checksum)


@contextmanager
def _as_machine_error(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"cannot write {path}: {error.strerror or error}") from error


def make_durable(output: str, job: str, files: Sequence[StagedFile]) -> None:
    """Flush staged files to disk, which must happen before their attempt is reported as done.

    The worker does this after the task's process has written them, so that process can start its next task.
    """
    folder = staging_folder(output, job)
    with _as_machine_error(folder):
        store_for(output).sync([f"{folder}/{file.staged}" for file in files])


class StagedStream(io.RawIOBase):
    """The stream that a writer writes to. It keeps the file's size and checksum for the receipt."""

    def __init__(self, output: str, job: str, staged: str) -> None:
        folder = staging_folder(output, job)
        self._staged, self._path = staged, f"{folder}/{staged}"
        self._checksum = xxhash.xxh3_64()
        self._size_bytes = 0
        self._failure: MachineError | None = None
        self._cleanup = ExitStack()
        self._output, self._marker, self._store = output, f"{folder}/{MARKER}", store_for(output)
        with _as_machine_error(self._path):
            self._check_marker()
            self._file = self._cleanup.enter_context(self._store.create(self._path))

    def _check_marker(self) -> None:
        """The marker is missing on a machine that does not share the output, and once the job has ended."""
        if self._store.stat(self._marker) is None:
            self._store.delete([self._path])
            raise MachineError(f"cannot see the output {self._output}: every machine needs it at that path")

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size_bytes

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._checksum.update(data)
        self._size_bytes += size
        try:
            with _as_machine_error(self._path):
                self._file.write(data)
        except MachineError as error:
            # Kept for `finish`: Python ignores an error raised while it garbage-collects a text wrapper.
            self._failure = error
            raise
        return size

    def finish(self, name: str, records: int) -> StagedFile:
        if self._failure:
            raise self._failure
        with _as_machine_error(self._path):
            self._cleanup.close()
            self._check_marker()
        return StagedFile(self._staged, name, self._size_bytes, records, checksum_text(self._checksum))

    def __exit__(self, *error: Any) -> None:
        self._cleanup.__exit__(*error)
