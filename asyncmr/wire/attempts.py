"""One attempt at a task: what it is given, how far it is, and how it ended."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from asyncmr.wire.jobs import Count, Counters
from asyncmr.wire.messages import Message
from asyncmr.wire.profiles import Profile
from asyncmr.wire.stages import StageSpec

type Digest = Count
type AttemptState = Literal["fetching", "queued", "running"]

type Verdict = Literal[
    "done",
    "user",  # The user's code raised.
    "crash",  # The slot died or timed out, which is also charged to the user's code.
    "input",  # The input is malformed or changed: no attempt can succeed.
    "machine",  # This worker cannot do it; another may.
    "bug",  # asyncmr's own fault.
    "bad-records",  # It found records to skip, and has to run again without them.
    "damaged",  # Shuffle files that it read failed their checksum.
    "stale",  # What it read from an earlier stage has since been replaced by something different.
    "lost",  # Its worker is gone.
    "withdrawn",  # Given back or no longer needed: nobody's fault.
]


class Assignment(Message, frozen=True):
    """An attempt at the task `number` of the stage numbered `stage`, which `spec` describes.

    id              is unique in the cluster, whereas `attempt` counts this task's attempts from 1
    splits          a pickle of the parts of files that it reads
    skips           the positions of bad records to leave out
    crashed_in      for each earlier crash, the range of positions in which it happened
    source_digests  the present digest of each stage that it reads, to tell if cached summaries are outdated

    These are for a job with a cache:

    identity        of its splits, or of those that its records come from
    convictions     the records to leave out, whose tracebacks its entry has to hold
    entry           the key and the id of an entry to restore. It then gets no input
    """

    id: int
    job: str
    stage: int
    spec: StageSpec
    number: int
    attempt: int
    splits: bytes = b""
    skips: tuple[int, ...] = ()
    crashed_in: tuple[tuple[int, int], ...] = ()
    source_digests: tuple[int, ...] = ()
    identity: str = ""
    convictions: tuple[BadRecord, ...] = ()
    entry: tuple[str, str] | None = None


class AttemptStatus(Message, frozen=True):
    """How far an attempt is. `seconds` is the time in its present `state`. The slots are as in `Outcome`.

    log            the end of its stdout and then of its stderr, sent only when that has changed
    stdout_length  how many of the log's characters are from stdout
    recent_rate    how much `fraction` has grown a second of late, if that is known yet
    path           the file that it is reading
    quiet_seconds  how long it has made no progress
    stack          where it stands, if it is making no progress
    """

    id: int
    state: AttemptState
    fraction: Annotated[float, Meta(ge=0, le=1)] = 0.0
    seconds: float = 0.0
    slot: int = 0
    input_bytes: Count = 0
    counters: Counters = {}
    log: str = ""
    recent_rate: float | None = None
    more_slots: tuple[int, ...] = ()
    stdout_length: Count = 0
    path: str = ""
    quiet_seconds: float = 0.0
    stack: str = ""
    profile: Profile = ()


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


class Written(Message, frozen=True):
    """What a task has written to the output numbered `output`. `part` is its place in that output's order.

    `place` numbers the sink that wrote it among its stage's output sinks.

    For a table, `evidence` is a pickle of the types that the task saw in its rows. `table` is the schema that
    it chose from those, and `schema` a digest of that choice.
    """

    output: Count = 0
    part: Count = 0
    files: tuple[StagedFile, ...] = ()
    table: TableSchema | None = None
    schema: str = ""
    evidence: bytes = b""
    place: Count = 0


class Sent(Message, frozen=True):
    """How many rows a task has put into the shuffle that begins at `first_partition`, after any combining.

    `common_keys` are those with a large share of them: a partition of this shuffle, the key as text, and an
    estimate of its rows.
    """

    first_partition: Count
    rows: Count
    common_keys: tuple[tuple[Count, str, Count], ...] = ()


class RecordCounts(Message, frozen=True, array_like=True):
    """What became of a task's records, as far as its counters do not say.

    shuffled  the rows that it has put into each of its stage's shuffles
    combined  how many fewer those are than before combining
    answers   for each of its stage's `filters`, how often the function was true, and how often false
    """

    shuffled: tuple[Count, ...] = ()
    combined: int = 0
    answers: tuple[tuple[Count, Count], ...] = ()


class Outcome(Message, frozen=True):
    """How an attempt ended. The fields whose names do not explain them:

    is_misuse         the user's code broke a rule of asyncmr's, so skipping the record would not help
    culprit           the record on which it failed
    bad_records       the records that it skipped or, if it failed, that it found to be bad before that
    damaged_sources   the attempts whose shuffle files it could not read
    side_files        what the user's code left in `mr.current_task().folder`
    summary           a few bytes for later stages, which the master keeps: see `wire.stages`
    digest            of all that it left for later stages; two attempts that agree have the same
    input_digest      of all that it read from earlier stages
    hot_keys          the keys with the most values in its partition, and how many each has
    heavy_partitions  the largest partitions that it wrote, whose tasks should start first
    sorted_runs       how many sorted files it had to merge, if its input did not fit in memory
    seconds           its time in a slot
    activity_seconds  that time by what it was doing, and also the time spent fetching
    profile_weight    how many attempts its `profile` stands for, since the master keeps only some
    slot, more_slots  the number of its slot on its worker, and of any others that it held for `cpus=`
    reused, entry     whether it came from a cache, and the key and the id of its entry there
    why_not_reused    what was wrong with the entry that the cache had for it, if it had one
    why_not_kept      why the cache could not take it
    """

    verdict: Verdict
    error: str = ""
    advice: str = ""
    is_misuse: bool = False
    culprit: BadRecord | None = None
    bad_records: tuple[BadRecord, ...] = ()
    damaged_sources: tuple[int, ...] = ()
    counters: Counters = {}
    written: tuple[Written, ...] = ()
    side_files: tuple[StagedFile, ...] = ()
    summary: bytes = b""
    digest: Digest = 0
    input_digest: Digest = 0
    input_bytes: Count = 0
    shuffle_bytes: Count = 0
    input_rows: Count = 0
    hot_keys: tuple[tuple[str, int], ...] = ()
    sent: tuple[Sent, ...] = ()
    heavy_partitions: tuple[Count, ...] = ()
    sorted_runs: Count = 0
    seconds: float = 0.0
    activity_seconds: dict[str, float] = {}
    profile: Profile = ()
    profile_weight: float = 1.0
    slot: int = 0
    more_slots: tuple[int, ...] = ()
    stdout: str = ""
    stderr: str = ""
    reused: bool = False
    entry: tuple[str, str] | None = None
    why_not_reused: str = ""
    why_not_kept: str = ""
    records: RecordCounts | None = None

    @property
    def files(self) -> list[StagedFile]:
        """All that it has staged."""
        return [*(file for each in self.written for file in each.files), *self.side_files]

    @property
    def written_bytes(self) -> int:
        return sum(file.size_bytes for each in self.written for file in each.files)

    def accused(self) -> list[BadRecord]:
        """The records that a failed attempt failed on, and that a later attempt could skip."""
        culprit = self.culprit
        if culprit and culprit.position >= 0 and not culprit.among and self.verdict in ("user", "crash"):
            return [*self.bad_records, replace(culprit, traceback=self.error)]
        return list(self.bad_records)

    def with_tracebacks(self, convictions: Mapping[int, BadRecord]) -> Outcome:
        """Give each skipped record the traceback that it has in `convictions`, which goes by position.

        The attempt that skipped a record never saw it fail. An earlier one did.
        """
        explained = tuple(
            replace(bad, traceback=bad.traceback or convictions.get(bad.position, bad).traceback)
            for bad in self.bad_records
        )
        return replace(self, bad_records=explained)


def add_digest(total: int, number: int, digest: int, sign: int = 1) -> int:
    """Add the digest of the thing numbered `number` to a total, or with a `sign` of -1 take it out.

    The order of adding does not matter. Each digest is weighted by its number, so the total changes if two
    things swap their contents.
    """
    return (total + sign * digest * (2 * number + 1)) % 2**64


def sum_of_digests(digests: Iterable[tuple[int, int]]) -> int:
    total = 0
    for number, digest in digests:
        total = add_digest(total, number, digest)
    return total


def too_many_bad_records(limit: int) -> str:
    return f"The job has more bad records than the {limit} allowed: raise --skip-bad-records"
