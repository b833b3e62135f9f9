"""Plans the extra tasks that give all the parts of a table one schema. It opens none of the parts.

Each task chooses its parts' columns from its own rows, and reports the types that it saw as its `evidence`.
If all have chosen alike, nothing more is done. Otherwise a *schema* task finds the schema that holds every
part, and *mend* tasks rewrite the parts that differ from it. For an output that is a single file, one mend
task joins all the parts.
"""

from collections.abc import Iterable, Sequence

from asyncmr.wire.attempts import Outcome, StagedFile, TableSchema, Written
from asyncmr.wire.messages import Message

MAX_PARTITIONS = 10_000
TOO_MANY_PARTITIONS = (
    f"the output has more than {MAX_PARTITIONS:,} partitions, which is the limit: "
    "give partition_by= columns with fewer values, such as a day in place of a time"
)
EXTRA = "_extra"


class OutputFiles(Message, frozen=True):
    """The staged files of one of a job's outputs. Their names are relative to that output's own folder.

    `name` is "" for a job's only output, and for the side files of a job that has named ones.
    """

    name: str
    files: tuple[StagedFile, ...]
    table: TableSchema | None


class FindSchema(Message, frozen=True, tag=True):
    """A schema task's input: the `evidence` of the tasks that wrote the output numbered `output`."""

    output: int
    evidence: tuple[bytes, ...]


class Mending(Message, frozen=True, tag=True):
    """A mend task's input: parts, the `evidence` of their tasks, and the `common` evidence of all tasks."""

    output: int
    parts: tuple[StagedFile, ...]
    evidence: tuple[bytes, ...]
    common: bytes


class Parts:
    """What tasks have written to the output numbered `output`. `common` is its schema task's answer."""

    def __init__(
        self, output: int, written: Iterable[Written], common: Written | None, single_file: bool
    ) -> None:
        self._output, self._single_file = output, single_file
        self._written = sorted(written, key=lambda each: each.part)
        self._tables = [each for each in self._written if each.evidence]
        self._agreed = common or next(iter(self._tables), Written())

    @property
    def table(self) -> TableSchema | None:
        return self._agreed.table

    def searches(self) -> list[FindSchema]:
        """The input of the schema task, or nothing if the parts already agree."""
        choices = {(each.table, each.schema) for each in self._tables}
        if len(choices) > 1 or any(each.table is None for each in self._tables):
            return [FindSchema(self._output, tuple(dict.fromkeys(each.evidence for each in self._tables)))]
        return []

    def mendings(self) -> list[Mending]:
        """The input of each mend task."""
        schema, common = self._agreed.schema, self._agreed.evidence
        if self._single_file:
            parts = tuple(file for each in self._written for file in each.files)
            if len(parts) == 1 and parts[0].schema in ("", schema):
                return []
            return [Mending(self._output, parts, tuple(each.evidence for each in self._tables), common)]
        mendings = []
        for each in self._tables:
            if parts := tuple(file for file in each.files if file.schema not in ("", schema)):
                mendings.append(Mending(self._output, parts, (each.evidence,), common))
        return mendings

    def files(self, mended: Sequence[Written]) -> list[StagedFile]:
        """What the output is to hold, given what the mend tasks wrote."""
        new = {file.name: file for each in mended for file in each.files}
        if self._single_file and mended:
            return list(new.values())
        return [new.get(file.name, file) for each in self._written for file in each.files]


def is_part(file: StagedFile) -> bool:
    return not file.name.startswith(f"{EXTRA}/")


def partitions_of(outcome: Outcome) -> set[tuple[int, str]]:
    """The folders that an attempt has written to, each with its output."""
    return {(each.output, file.name.rpartition("/")[0]) for each in outcome.written for file in each.files}
