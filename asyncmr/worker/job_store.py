"""What a worker keeps on disk for its jobs: their code, and the index of their shuffle files."""

import os
import shutil
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from asyncmr.errors import MachineError
from asyncmr.storage.local import advise
from asyncmr.wire.execution import SPILLED_ROW, Segment, program_path, spill_path
from asyncmr.wire.jobs import Code, surroundings_path
from asyncmr.wire.workers import JobBrief


@contextmanager
def writing_scratch(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(
            f"cannot write the scratch file {error.filename or path}: {error.strerror}"
        ) from error


class ShuffleFiles:
    """An index of one job's shuffle files on this worker: where each finished attempt's segments are."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._tables: dict[int, tuple[str, bytes]] = {}
        self._attempts: dict[int, list[int]] = defaultdict(list)  # By stage, as are the sizes.
        self._sizes_bytes: dict[int, int] = defaultdict(int)

    @property
    def size_bytes(self) -> int:
        return sum(self._sizes_bytes.values())

    def forget(self, stage: int) -> None:
        self._sizes_bytes.pop(stage, None)
        for attempt in self._attempts.pop(stage, ()):
            del self._tables[attempt]

    def add(self, stage: int, attempt: int, prefix: str, table: bytes, size_bytes: int) -> None:
        self._tables[attempt] = prefix, table
        self._attempts[stage].append(attempt)
        self._sizes_bytes[stage] += size_bytes

    def segments(self, attempt: int, partition: int) -> list[Segment] | None:
        """None for an attempt that is not here, which is not the same as one with no segments."""
        if attempt not in self._tables:
            return None
        prefix, table = self._tables[attempt]
        partitions = memoryview(table).cast("Q")[::4]
        rows = range(bisect_left(partitions, partition), bisect_left(partitions, partition + 1))
        path = spill_path(self.folder, prefix, partition)
        return [
            Segment(attempt, path, *SPILLED_ROW.unpack_from(table, row * SPILLED_ROW.size)[1:])
            for row in rows
        ]


def read_ahead(segments: Iterable[Segment]) -> None:
    """Have the disk bring a reducer's input into the page cache while the reducer waits for a slot."""
    for path, alike in groupby(sorted(segments, key=attrgetter("path", "offset")), attrgetter("path")):
        with suppress(OSError), open(path, "rb", 0) as file:
            for segment in alike:
                advise(file, segment.offset, segment.length, "WILLNEED")


def code_name(brief: JobBrief) -> str:
    packages = f"-{brief.code.packages.digest}" if brief.code.packages else ""
    return f"code-{brief.client}-{brief.code.files_digest}{packages}"


def unpack_job(folder: str, code_dir: str, code: Code) -> None:
    """Write a job's program, and its files unless another job of its client has."""
    with writing_scratch(folder):
        os.makedirs(folder, exist_ok=True)
        Path(program_path(folder)).write_bytes(code.program)
        Path(surroundings_path(folder)).write_bytes(code.surroundings)
        if not os.path.isdir(code_dir):
            draft = f"{folder}/code"
            shutil.rmtree(draft, ignore_errors=True)
            code.write_files(draft)
            os.rename(draft, code_dir)
