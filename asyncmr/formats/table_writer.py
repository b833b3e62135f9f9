"""The interface of writers whose files must all have the same columns: Parquet, CSV and TSV.

Each task sees only its own records, so two tasks may choose different schemas. They are made to agree
afterwards:

- Each task writes its file with `open_table`. The finished file has a *description*, which is its schema,
  and *evidence*, which is what its rows showed about their columns, such as their names and types.
- `merge_evidence` combines the evidence of all the files, and `common_description` gives the schema that
  follows from it.
- A file with another description is written again by `rewrite`. Usually there is none.

Descriptions and evidence are bytes that only the writer interprets.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Protocol

from asyncmr.formats.base import Batch, Split, Writer


class TableFile(Protocol):
    """One file being written. `description` and `evidence` are set once it is finished.

    Equal schemas have equal descriptions. An empty description means that the file fits any schema.
    """

    description: bytes
    evidence: bytes

    @property
    def size_bytes(self) -> int:
        """What has been encoded so far."""

    def add_records(self, records: Iterator[Any]) -> None: ...

    def add_batch(self, batch: Batch) -> None: ...


class TableWriter(Writer):
    """The methods raise `ContractError` if no one schema holds all the values."""

    @abstractmethod
    def open_table(self, file: BinaryIO, scratch_dir: str | None = None) -> AbstractContextManager[TableFile]:
        """Writes one file, which is whole when the `with` block ends."""

    @abstractmethod
    def merge_evidence(self, evidence: Sequence[bytes]) -> bytes:
        """Combine the evidence of several files, given in the order of the files."""

    @abstractmethod
    def common_description(self, evidence: bytes) -> bytes:
        """The description of the schema that follows from the evidence."""

    @abstractmethod
    def columns_of(self, description: bytes) -> list[tuple[str, str]]:
        """The name and the type of each column, for people to read."""

    @abstractmethod
    def rewrite(self, files: Sequence[tuple[Split, bytes]], target: BinaryIO, evidence: bytes) -> None:
        """Write the rows of these files as one file, in the schema that follows from `evidence`.

        Each file comes with its own description.
        """

    def write(self, records: Iterator[Any], file: BinaryIO) -> None:
        with self.open_table(file) as part:
            part.add_records(records)

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> None:
        with self.open_table(file) as part:
            for batch in batches:
                part.add_batch(batch)
