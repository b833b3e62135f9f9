"""How the parts of a table come to have one schema, decided without looking into any of them.

Each task chooses its parts' columns from its own rows. If all have chosen alike, nothing more is done.
Otherwise a *schema* task finds the schema that holds every part, and *mend* tasks write the parts that
differ once more. For a single output file, one mend task joins all the parts.
"""

from collections.abc import Sequence

from asyncmr.wire.attempts import Outcome, StagedFile, TableSchema
from asyncmr.wire.messages import Message, pack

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


class Mending(Message, frozen=True):
    """A mend task's input: parts, the `evidence` of the tasks that wrote them, and the schema task's."""

    parts: tuple[StagedFile, ...]
    evidence: tuple[bytes, ...]
    common: bytes


class Parts:
    """The files of a job's last tasks, whose outcomes are given in order."""

    def __init__(self, outcomes: Sequence[Outcome], single_file: bool) -> None:
        self._outcomes, self._single_file = outcomes, single_file
        self._tables = [outcome for outcome in outcomes if outcome.evidence]
        self.common: Outcome | None = None

    @property
    def need_schema_task(self) -> bool:
        """Its outcome is then to be put in `common`."""
        choices = {(outcome.table, outcome.schema) for outcome in self._tables}
        return len(choices) > 1 or any(outcome.table is None for outcome in self._tables)

    def evidence(self) -> bytes:
        """The schema task's input."""
        return pack(list(dict.fromkeys(outcome.evidence for outcome in self._tables)))

    @property
    def table(self) -> TableSchema | None:
        return self._agreed.table

    def mendings(self) -> list[Mending]:
        schema, common = self._agreed.schema, self._agreed.evidence
        if self._single_file:
            parts = tuple(file for outcome in self._outcomes for file in outcome.files if is_part(file))
            if len(parts) == 1 and parts[0].schema in ("", schema):
                return []
            return [Mending(parts, tuple(outcome.evidence for outcome in self._tables), common)]
        mendings = []
        for outcome in self._tables:
            if parts := tuple(file for file in outcome.files if file.schema not in ("", schema)):
                mendings.append(Mending(parts, (outcome.evidence,), common))
        return mendings

    def files(self, mended: Sequence[Outcome]) -> list[StagedFile]:
        """What the output is to hold, given the mend tasks' outcomes."""
        files = [file for outcome in self._outcomes for file in outcome.files]
        new = {file.name: file for outcome in mended for file in outcome.files}
        if self._single_file and mended:
            return [*new.values(), *(file for file in files if not is_part(file))]
        return [new.get(file.name, file) for file in files]

    @property
    def _agreed(self) -> Outcome:
        return self.common or next(iter(self._tables), Outcome("done"))


def is_part(file: StagedFile) -> bool:
    return not file.name.startswith(f"{EXTRA}/")


def partitions_of(outcome: Outcome) -> set[str]:
    return {file.name.rpartition("/")[0] for file in outcome.files if is_part(file)}
