"""Errors, sorted by who is at fault. Each message says what happened, where, and what to do."""


class AsyncmrError(Exception):
    """An error whose message is written for the user, so it is shown without a traceback."""


class UsageError(AsyncmrError):
    """The request cannot be carried out as given: a missing input, an existing output, a wrong token."""


class InputError(AsyncmrError):
    """An input is malformed or has changed. Another attempt would meet the same bytes."""


class ContractError(AsyncmrError):
    """The user's code handed over something that asyncmr cannot take, such as an unsupported key."""


class MachineError(AsyncmrError):
    """This machine cannot do the work (a path it cannot see, a missing package); another one may."""


class JobFailed(AsyncmrError):
    """A job ended without output."""


def first_cause(error: BaseException) -> BaseException:
    """The exception inside the groups that task groups have wrapped around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
