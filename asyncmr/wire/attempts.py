"""One attempt at a task: what it is given, how far it is, and how it ended."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from asyncmr.wire.jobs import Count, Counters, Phase
from asyncmr.wire.messages import Message

Digest: TypeAlias = Count
AttemptState: TypeAlias = Literal["fetching", "queued", "running"]

Verdict: TypeAlias = Literal[
    "done",
    "user",  # The user's code raised.
    "crash",  # The slot died or timed out, which is also charged to the user's code.
    "input",  # The input is malformed or changed: no attempt can succeed.
    "machine",  # This worker cannot do it; another may.
    "bug",  # asyncmr's own fault.
    "bad-records",  # It found records to skip, and has to run again without them.
    "damaged",  # A map's output failed its checksum.
    "stale",  # A reducer read map output that has since been replaced by a different one.
    "lost",  # Its worker is gone.
    "withdrawn",  # Given back or no longer needed: nobody's fault.
]


class Assignment(Message, frozen=True):
    """`skips` are positions of records to leave out. `crashed_in` has a range of them for each crash."""

    id: int
    job: str
    phase: Phase
    number: int
    attempt: int
    splits: bytes = b""
    skips: tuple[int, ...] = ()
    crashed_in: tuple[tuple[int, int], ...] = ()


class AttemptStatus(Message, frozen=True):
    """`log` is the tail of the attempt's output, sent when it has changed.

    `recent_rate` is how much the fraction has grown a second of late, if that is known yet.
    """

    id: int
    stage: AttemptState
    fraction: Annotated[float, Meta(ge=0, le=1)] = 0.0
    seconds: float = 0.0
    slot: int = 0
    input_bytes: Count = 0
    counters: Counters = {}
    log: str = ""
    recent_rate: float | None = None


class BadRecord(Message, frozen=True):
    """`position` counts a task's records (a reducer's keys) from 0; `place` says the same for people.

    If `among` is set, a crash is only known to have come on one of that many records from `position` on.
    """

    position: int
    place: str
    record: str
    path: str = ""
    traceback: str = ""
    among: int = 0
    failed_twice: bool = False

    @property
    def stretch(self) -> tuple[int, int]:
        return self.position, self.position + max(self.among, 1)


class StagedFile(Message, frozen=True):
    """A file in the job's staging folder as `staged`, to become `name` in the output.

    `schema` is a digest, which is equal for parts of a table that agree on their columns.
    """

    staged: str
    name: str
    size_bytes: int
    records: int
    checksum: str
    schema: str = ""


class TableSchema(Message, frozen=True):
    """The names and types of a table's columns: those in its files, and those in its folders' names.

    A partition column's type is a key of `formats.hive.names.PARSERS`, or "None" if it has no other value.
    `dialect` has a partitioned table's options, such as its delimiter, that are not the defaults.
    """

    columns: tuple[tuple[str, str], ...] = ()
    partition_by: tuple[tuple[str, str], ...] = ()
    dialect: str = ""


class Outcome(Message, frozen=True):
    """`digest` sums up a map's output, or all the map output that a reducer read.

    `evidence` is a pickle of what a table's rows have shown of their types, from which `table` and the
    digest `schema` follow.
    `seconds` is the time in a slot, and `stage_seconds` says where it and the fetching went.
    """

    verdict: Verdict
    error: str = ""
    culprit: BadRecord | None = None
    bad_records: tuple[BadRecord, ...] = ()
    damaged_maps: tuple[int, ...] = ()
    counters: Counters = {}
    files: tuple[StagedFile, ...] = ()
    table: TableSchema | None = None
    schema: str = ""
    evidence: bytes = b""
    digest: Digest = 0
    boundaries: bytes = b""
    input_bytes: Count = 0
    output_bytes: Count = 0
    input_rows: Count = 0
    hot_keys: tuple[tuple[str, int], ...] = ()
    heavy_partitions: tuple[Count, ...] = ()
    sorted_runs: Count = 0
    seconds: float = 0.0
    stage_seconds: dict[str, float] = {}
    slot: int = 0
    stdout: str = ""
    stderr: str = ""

    def accused(self) -> list[BadRecord]:
        """The records on which a failed attempt failed, as far as they could be skipped."""
        culprit = self.culprit
        if culprit and culprit.position >= 0 and not culprit.among and self.verdict in ("user", "crash"):
            return [*self.bad_records, replace(culprit, traceback=self.error)]
        return list(self.bad_records)

    def skipped(self, accusations: Mapping[int, BadRecord]) -> list[BadRecord]:
        """The records that a successful attempt left out, each with the traceback that got it accused."""
        return [
            replace(bad, traceback=bad.traceback or accusations.get(bad.position, bad).traceback)
            for bad in self.bad_records
        ]


def add_digest(total: int, map_number: int, digest: int, sign: int = 1) -> int:
    """Sum up the maps' digests, in any order. Each counts by its map, so that a swap shows."""
    return (total + sign * digest * (2 * map_number + 1)) % 2**64


def describe_failure(
    phase: str, number: int, times: int, outcome: Outcome, skip_limit: int, over_limit: bool = False
) -> str:
    """The error of a job that gives up on a task."""
    culprit, error = outcome.culprit, outcome.error
    if outcome.verdict in ("bad-records", "done") and outcome.bad_records:
        culprit, error = outcome.bad_records[-1], outcome.bad_records[-1].traceback
    text = f"{phase} task {number} failed" + (f" {times} times" if times > 1 else "")
    if culprit and culprit.place:
        text += f" on {culprit.place}" + (f": {culprit.record[:200]}" if culprit.record else "")
    text += f"\n{error}"
    if outcome.verdict == "bug":
        return f"{text}\nThis is a fault in asyncmr itself: please report it."
    if over_limit:
        return f"{text}\n{too_many_bad_records(skip_limit)}"
    if culprit and culprit.position >= 0 and not skip_limit and not error.startswith("In the "):
        return f"{text}\nTo go on without such records: --skip-bad-records 10"
    return text


def too_many_bad_records(limit: int) -> str:
    return f"The job has more bad records than the {limit} allowed: raise --skip-bad-records"
