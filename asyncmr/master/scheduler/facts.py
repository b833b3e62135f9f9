"""What has happened to a job, or was decided about it.

The journal stores these, so a change needs a new journal version. `stage` is a stage's place in its job,
and `number` a task's place in its stage.
"""

from typing import Literal

from msgspec import field

from asyncmr.errors import Reason
from asyncmr.wire.attempts import BadRecord, Outcome
from asyncmr.wire.jobs import RunSpec
from asyncmr.wire.messages import Message
from asyncmr.wire.runs import RunOutcome
from asyncmr.wire.stages import StageSpec, TaskInput

type FinalState = Literal["succeeded", "failed", "cancelled"]


class Started(Message, frozen=True, tag=True):
    at: float
    attempt: int
    stage: int
    number: int
    worker: str
    worker_name: str
    address: str
    backup: bool = False
    local: bool = False


class Ended(Message, frozen=True, tag=True):
    """If its verdict is "done", the attempt has won."""

    at: float
    attempt: int
    outcome: Outcome


class Setbacks(Message, frozen=True):
    """What has gone wrong for a task so far.

    failures         attempts that failed by the task's own fault
    losses           attempts and files that were lost by a machine's fault
    changed_outputs  how often it ran again on the same input, gave something else, and so undid later work
    failed_on        failures by worker, whoever's fault they were
    unable           "machine" failures, by worker, of the workers that have finished no task since
    crashed_in       for each of the last crashes, the range of record positions in which it came
    is_hunting       a crash could not be traced to one record, and no bad record has been found since
    excused_up_to    attempts up to this number began before the last bad record was found. They may fail on
                     it too, which does not count
    """

    failures: int = 0
    losses: int = 0
    changed_outputs: int = 0
    failed_on: dict[str, int] = field(default_factory=dict)
    unable: dict[str, int] = field(default_factory=dict)
    crashed_in: tuple[tuple[int, int], ...] = ()
    is_hunting: bool = False
    excused_up_to: int = 0


class Charged(Message, frozen=True, tag=True):
    """A task's setbacks are now these. `blamed_worker` is the one on which it has just failed, if any."""

    stage: int
    number: int
    setbacks: Setbacks
    blamed_worker: str = ""


class Accused(Message, frozen=True, tag=True):
    """The records at `suspects` have failed once. The `convicted` have failed twice, so are skipped."""

    stage: int
    number: int
    suspects: tuple[int, ...] = ()
    convicted: tuple[BadRecord, ...] = ()


class SetAside(Message, frozen=True, tag=True):
    """Other workers are preferred to this one for a while."""

    worker: str
    until: float


class Dropped(Message, frozen=True, tag=True):
    """A finished task's shuffle files are gone, or their holder is `unreachable`."""

    at: float
    stage: int
    number: int
    error: str
    unreachable: bool = False


class Outdated(Message, frozen=True, tag=True):
    """What a stage reads has changed, so none of its results stands."""

    stage: int


class Released(Message, frozen=True, tag=True):
    """A stage's shuffle files are to be deleted."""

    stage: int


class Reopened(Message, frozen=True, tag=True):
    """A released stage's files are needed after all, so all its tasks have to run again."""

    stage: int


class LookedUp(Message, frozen=True, tag=True):
    """The job's lookup is over. `stages` has the number and the outcomes of each that a cache holds."""

    at: float
    stages: list[tuple[int, list[Outcome]]]


class NotRestored(Message, frozen=True, tag=True):
    """The cache has lost an entry of a stage that was reused, so its tasks need their input after all."""

    stage: int


class Extended(Message, frozen=True, tag=True):
    """A stage is added to the job."""

    spec: StageSpec
    inputs: list[TaskInput]


class TaskFailure(Message, frozen=True):
    """Why a job gave up on a task: a headline, the record at fault if one is known, and the rest."""

    headline: str
    record: str
    detail: str
    attempt: int = 0
    reason: Reason = Reason.TASK_FAILED

    def __str__(self) -> str:
        record = f": {self.record[:200]}" if self.record else ""
        return f"{self.headline}{record}\n{self.detail}"


class Closing(Message, frozen=True, tag=True):
    """No more attempts will run: the output is to be committed, or cleaned up."""

    at: float
    result: FinalState
    error: str | TaskFailure = ""
    reason: Reason | None = None

    @property
    def why(self) -> Reason | None:
        """The `reason` is given only where it does not follow from the rest."""
        if self.reason or self.result == "succeeded":
            return self.reason
        if isinstance(self.error, TaskFailure):
            return self.error.reason
        return Reason.CANCELLED if self.result == "cancelled" else Reason.TASK_FAILED


class Closed(Message, frozen=True, tag=True):
    at: float


class RunRecord(Message, frozen=True):
    """All that the journal holds of a run. It is replaced as a whole. `runs` explains it.

    `steps` counts those submitted, and `tries` the clients that it has had.
    """

    spec: RunSpec
    client: str
    started_at: float
    steps: int = 0
    tries: int = 1
    last_step: str = ""
    outcome: RunOutcome | None = None
    ended_at: float | None = None


type Fact = (
    Started
    | Ended
    | Charged
    | Accused
    | SetAside
    | Dropped
    | Outdated
    | Released
    | Reopened
    | LookedUp
    | NotRestored
    | Extended
    | Closing
    | Closed
)
