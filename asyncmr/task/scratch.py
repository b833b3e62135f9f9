"""Names for the scratch files of operators, of which one task may have several alike."""

from itertools import count

from asyncmr.task.attempt import RunningAttempt

_numbers = count()


def scratch_prefix(attempt: RunningAttempt) -> str:
    """A beginning for file names that no other call returns."""
    return f"{attempt.scratch_prefix}{next(_numbers)}-"
