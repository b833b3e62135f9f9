"""What the client settles about a step's output before the job starts."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from asyncmr.errors import UsageError
from asyncmr.formats import compression
from asyncmr.formats.base import Writer
from asyncmr.formats.layout import dialect_of, partition_columns
from asyncmr.formats.parquet import Parquet
from asyncmr.formats.text_writer import TextWriter
from asyncmr.output.commit_plan import table_so_far
from asyncmr.output.merging import check_layout
from asyncmr.output.receipt import read_receipt
from asyncmr.output.single_file import folder_beside
from asyncmr.plan.inputs import ListedInput
from asyncmr.plan.options import Options, PathName
from asyncmr.storage import File, absolute, store_for

log = logging.getLogger("asyncmr.client")


def output_path(given: PathName) -> str:
    if given == "-":
        raise UsageError(
            "asyncmr does not write to standard output: give a file's name with --single-file, and print "
            "that. For a folder called -, write ./-"
        )
    return absolute(given)


def writer_for(
    writer: Writer, sources: Sequence[ListedInput], output: str, options: Options, name: str = ""
) -> Writer:
    """The tasks' writer. Parquet's is told the input's types, which an unchanged field then keeps.

    `name` is that of a named output.
    """
    if options.single_file:
        _check_single_file(writer, output)
    if options.overwrite_partitions:
        writer = _fitted_to_table(writer, output, name)
    if isinstance(writer, Parquet) and writer.schema is None and not writer.input_schema:
        return replace(writer, input_schema=input_schema(sources))
    return writer


def input_schema(sources: Sequence[ListedInput]) -> bytes | None:
    """The Arrow schema of the first input that has one, serialized."""
    for source in sources:
        schema = source.schema
        if isinstance(source.reader, Parquet):
            schema = Parquet().keeping_types_of(source.reader, source.files).input_schema
        if schema:
            return schema
    return None


def check_partitioned(writers: Sequence[Writer]) -> None:
    """For `--overwrite-partitions`. Beside a partitioned output, one that is not is replaced whole."""
    if not any(map(partition_columns, writers)):
        raise UsageError(
            "--overwrite-partitions needs a writer with partition_by=, and this job's is "
            f"{', '.join(map(repr, writers))}. To replace the whole output, use --overwrite"
        )


def finished_file(path: str) -> File:
    """The single file that a job has just written. A client that cannot see it gets one that matches none."""
    with suppress(OSError):
        receipt = read_receipt(folder := folder_beside(path))
        if receipt and receipt.extra_files:  # With none, it only marks a run as done.
            log.warning("Note: the side files and skipped records of %r are in %r", path, folder)
        if file := store_for(path).stat(path):
            return file
    return File(path, 0, "")


def _check_single_file(writer: Writer, path: str) -> None:
    for option in ("partition_by", "max_file_bytes"):
        if getattr(writer, option, None):
            raise UsageError(f"--single-file writes one file, and {option}= asks for several: leave one out")
    codec = compression.of_path(path)
    if isinstance(writer, TextWriter) and codec not in (None, writer.compression):
        raise UsageError(
            f"the name {path} promises {codec}, but {writer!r} does not write that: "
            "change the name, or the writer's compression="
        )


def _fitted_to_table(writer: Writer, output: str, name: str) -> Writer:
    """The types of the parts that are there come before the input's, so that a column of None still fits."""
    partition_by = partition_columns(writer)
    with suppress(OSError):  # The master will say what is wrong with the output, and compares the schemas.
        receipt, parts = table_so_far(output, name)
        if receipt and (partition_by or receipt.partition_by):
            folder = f"{output}/{name}" if name else output
            check_layout(folder, receipt, partition_by, f"part{writer.extension}", dialect_of(writer))
        if isinstance(writer, Parquet) and partition_by:
            return writer.keeping_types_of(Parquet(), parts)
    return writer
