"""Between a client and the master: a run, which is one command or action with all its steps.

A run needs no request of its own: each step's `JobSpec` names it. If the client knows which step is the last,
the run ends with that step. Otherwise the client tells the master how it ended.
"""

from typing import Literal

from asyncmr.errors import Reason
from asyncmr.wire.jobs import Counters, Id, JobStatus, RunId, RunSpec
from asyncmr.wire.messages import Message

type EndState = Literal["succeeded", "failed", "cancelled", "stopped"]
type RunState = Literal["running"] | EndState


class RunOutcome(Message, frozen=True):
    """How a run ended. It is "stopped" if its client went away without saying."""

    state: EndState
    reason: Reason | None = None
    error: str = ""
    exit_code: int = 0
    counters: Counters = {}


class BeginRun(Message, frozen=True):
    """Asks to be the client of a run. The reply is a `RunStatus`, whose `client` says who is."""

    run: RunSpec
    client: Id


class EndRun(Message, frozen=True):
    run: RunId
    client: Id
    outcome: RunOutcome


class RunStatus(Message, frozen=True):
    """`outcome` is None until the run has ended. `step` is its latest."""

    run: RunSpec
    client: str
    outcome: RunOutcome | None = None
    step: JobStatus | None = None
