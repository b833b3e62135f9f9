"""The schema task and the mend tasks, which `wire.tables` explains."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, cast

from msgspec.structs import replace

from asyncmr.errors import ContractError, InputError, MachineError
from asyncmr.formats.base import Split
from asyncmr.formats.table_writer import TableWriter
from asyncmr.output.staging import staging_folder
from asyncmr.storage import store_for
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.program import Work
from asyncmr.task.sinks.evidence import Evidence, file_writer
from asyncmr.task.sinks.writing import TimedStream
from asyncmr.wire.attempts import StagedFile, Written
from asyncmr.wire.messages import unpack
from asyncmr.wire.tables import FindSchema, Mending


class TableWork(Work):
    def run(self, attempt: RunningAttempt) -> None:
        work: FindSchema | Mending = unpack(attempt.run.assignment.splits, FindSchema | Mending)
        written = _find_schema(attempt, work) if isinstance(work, FindSchema) else _mend(attempt, work)
        attempt.products.written.append(replace(written, output=work.output))


def _find_schema(attempt: RunningAttempt, search: FindSchema) -> Written:
    writer = attempt.writers[search.output]
    with _without_retries():
        return Evidence.merged(writer, search.evidence).conclusion(writer)


def _mend(attempt: RunningAttempt, mending: Mending) -> Written:
    writer, files = file_writer(attempt.writers[mending.output]), list[StagedFile]()
    descriptions = {"": b""}
    for evidence in mending.evidence:
        descriptions |= pickle.loads(evidence).descriptions
    groups = [(part.name, [part]) for part in mending.parts]
    if attempt.run.settings.single_file:
        groups = [(f"part-00000{writer.extension}", list(mending.parts))]
    with _without_retries(), attempt.doing("writing"):
        for name, parts in groups:
            sources = _splits(attempt, parts)
            with TimedStream(attempt) as stream:
                if isinstance(writer, TableWriter) and mending.common:
                    described = [
                        (split, descriptions[part.schema]) for split, part in zip(sources, parts, strict=True)
                    ]
                    writer.rewrite(described, cast(BinaryIO, stream), pickle.loads(mending.common).of_files)
                else:
                    writer.join(sources, cast(BinaryIO, stream))
                files.append(stream.finish(name, sum(part.records for part in parts)))
    attempt.products.input_bytes = sum(part.size_bytes for part in mending.parts)
    return Written(files=tuple(files))


def _splits(attempt: RunningAttempt, parts: Sequence[StagedFile]) -> list[Split]:
    folder, splits = staging_folder(attempt.run.output, attempt.run.assignment.job), []
    for part in parts:
        file = store_for(folder).find(path := f"{folder}/{part.staged}")
        if file is None or file.size_bytes != part.size_bytes:
            raise MachineError(f"{path} is missing or cut short: every machine needs the output at that path")
        splits.append(Split(file, 0, file.size_bytes, file.size_bytes))
    return splits


@contextmanager
def _without_retries() -> Iterator[None]:
    """Values that fit no common type would not fit at another attempt either."""
    try:
        yield
    except ContractError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise MachineError(f"cannot read a staged part: {error}") from error
