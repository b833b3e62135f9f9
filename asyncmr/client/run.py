"""A client's side of a run: one command, `with` block or action, with all its steps."""

import asyncio
import os
import time

from asyncmr.errors import AsyncmrError, Reason, first_cause
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.wire.jobs import Counters, JobStatus, RunSpec, add_counters
from asyncmr.wire.runs import RunOutcome

_ERROR_CHARACTERS = 32_000


def new_id() -> str:
    return f"{time.strftime('%m%d-%H%M%S')}-{os.urandom(3).hex()}"


class Run:
    """A driver's run ends when its client says so. Any other ends with the step that writes its output.

    is_open: whether the master may be waiting to hear how it ended.
    counters: those of its last step, or for a driver the sums over its steps.
    """

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self.is_open, self._awaits_last_step = False, not spec.is_driver
        self.counters: Counters = {}

    def ends_with(self, output: str) -> bool:
        """Whether the step that is about to write `output` is the last. Only one is."""
        is_last = self._awaits_last_step and output == self.spec.output
        self._awaits_last_step &= not is_last
        return is_last

    def step_id(self, is_last: bool) -> str:
        """A run of one job shares its id with the job, so users have only one to know.

        Not if there can be several tries, since each submits a job of its own.
        """
        return self.spec.id if is_last and not self.spec.may_have_written else new_id()

    def note(self, step: JobStatus, is_last: bool) -> None:
        """A step has ended."""
        if is_last:
            self.is_open, self.counters = False, step.counters
        elif step.state == "succeeded":
            add_counters(self.counters, step.counters)

    def outcome(self, error: BaseException | None) -> RunOutcome:
        return failure(error) or RunOutcome("succeeded", counters=self.counters)


def failure(error: BaseException | None, otherwise: Reason = Reason.DRIVER_FAILED) -> RunOutcome | None:
    """The outcome of a run that this error ends, or None if that is no failure.

    `otherwise` is the reason for an exception that is not one of ours.
    """
    if error is None:
        return None
    match cause := first_cause(error):
        case SystemExit(code=None | 0) | GeneratorExit():
            return None
        case SystemExit(code=int(code)):
            return RunOutcome("failed", Reason.DRIVER_FAILED, f"it called sys.exit({code})", code % 256)
        case SystemExit(code=message):
            return RunOutcome("failed", Reason.DRIVER_FAILED, _shortened(str(message)), 1)
        case KeyboardInterrupt() | asyncio.CancelledError():
            return RunOutcome("cancelled", Reason.INTERRUPTED, "interrupted", 130)
        case AsyncmrError(reason=Reason.CANCELLED):
            return RunOutcome("cancelled", cause.reason, _shortened(str(cause)), cause.exit_code)
        case AsyncmrError():
            return RunOutcome("failed", cause.reason, _shortened(str(cause)), cause.exit_code)
    return RunOutcome("failed", otherwise, _shortened(format_user_frames(error)), 1)


def _shortened(text: str) -> str:
    half = _ERROR_CHARACTERS // 2
    return text if len(text) <= _ERROR_CHARACTERS else f"{text[:half]}\n...\n{text[-half:]}"
