"""The column types that a task has seen in its rows: its *evidence* for the schema of the whole table."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field

from xxhash import xxh3_128_hexdigest

from asyncmr.errors import ContractError
from asyncmr.formats.base import Writer
from asyncmr.formats.hive.writing import PartitionTypes
from asyncmr.formats.layout import Partitioned, dialect_of, partition_columns
from asyncmr.formats.table_writer import TableWriter
from asyncmr.wire.attempts import TableSchema, Written


def file_writer(writer: Writer) -> Writer:
    """The writer of single files, which lack the partition columns."""
    return writer.for_partitions() if isinstance(writer, Partitioned) and writer.partition_by else writer


def digest_of(description: bytes) -> str:
    return xxh3_128_hexdigest(description) if description else ""


@dataclass(slots=True)
class Evidence:
    """What is known of a table's types.

    of_files      the types of the columns in the files, in a form that only the writer reads
    descriptions  the schema that each file was written with, by its digest
    partitions    the types of the columns in the folders' names
    """

    of_files: bytes = b""
    descriptions: dict[str, bytes] = field(default_factory=dict)
    partitions: PartitionTypes = field(default_factory=PartitionTypes)

    @staticmethod
    def merged(writer: Writer, pickles: Sequence[bytes]) -> Evidence:
        tasks: list[Evidence] = list(map(pickle.loads, pickles))
        whole, files = Evidence(), file_writer(writer)
        if isinstance(files, TableWriter):
            whole.of_files = files.merge_evidence([task.of_files for task in tasks])
        for task in tasks:
            whole.partitions.merge(task.partitions)
        for column in partition_columns(writer):
            if column not in whole.partitions.examples:
                raise ContractError(f"{writer!r}: no record has the field {column!r} of partition_by=")
        return whole

    def conclusion(self, writer: Writer) -> Written:
        """The schema that follows. Its `table` is None if the schema task still has something to settle."""
        files, description, names = file_writer(writer), b"", []
        if isinstance(files, TableWriter) and (description := files.common_description(self.of_files)):
            names = files.columns_of(description)
        columns = [column for column in partition_columns(writer) if column in self.partitions.examples]
        types = tuple((name, self.partitions.type_of(name)) for name in columns)
        table = TableSchema(tuple(names), types, dialect_of(writer))
        schema = digest_of(description)
        is_settled = self.descriptions.keys() <= {"", schema} and len(columns) == len(
            partition_columns(writer)
        )
        return Written(table=table if is_settled else None, schema=schema, evidence=pickle.dumps(self))
