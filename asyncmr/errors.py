"""Errors, sorted by who is at fault. Each message says what happened, where, and what to do."""

import enum


class Reason(enum.StrEnum):
    """Why a run did not succeed, for programs. `docs/runs.md` lists the values, which never change."""

    WRONG_USE = "wrong use"
    BAD_JOB_FILE = "bad job file"
    INPUT_MISSING = "input missing"
    OUTPUT_EXISTS = "output exists"
    OUTPUT_BUSY = "output busy"
    OUTPUT_UNFINISHED = "output unfinished"
    OUTPUT_UNWRITABLE = "output unwritable"
    MASTER_UNREACHABLE = "master unreachable"
    ACCESS_DENIED = "access denied"
    RUN_ID_TAKEN = "run id taken"
    UNKNOWN_RUN = "unknown run"
    BAD_INPUT = "bad input"
    TASK_FAILED = "task failed"
    DRIVER_FAILED = "driver failed"
    MACHINE_FAILED = "machine failed"
    COMMIT_FAILED = "commit failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    CLIENT_LOST = "client lost"
    INTERNAL_ERROR = "internal error"


class AsyncmrError(Exception):
    """An error whose message is written for the user, so it is shown without a traceback.

    Each class has a usual `reason`, and the place that raises it may know a better one.
    """

    reason = Reason.MACHINE_FAILED
    exit_code = 1

    def __init__(self, *message: object, reason: Reason | None = None) -> None:
        super().__init__(*message)
        if reason:
            self.reason = reason


class UsageError(AsyncmrError):
    """The request cannot be carried out as given: a missing input, an existing output, a wrong token."""

    reason = Reason.WRONG_USE
    exit_code = 2


class InputError(AsyncmrError):
    """An input is malformed or has changed. Another attempt would meet the same bytes."""

    reason = Reason.BAD_INPUT


class ContractError(AsyncmrError):
    """The user's code handed over something that asyncmr cannot take, such as an unsupported key."""

    reason = Reason.TASK_FAILED


class MachineError(AsyncmrError):
    """This machine cannot do the work (a path it cannot see, a missing package); another one may."""


class JobFailed(AsyncmrError):
    """A job ended without output."""

    reason = Reason.TASK_FAILED


def first_cause(error: BaseException) -> BaseException:
    """The exception inside the groups that task groups have wrapped around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
