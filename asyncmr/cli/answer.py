"""`--json`: one object on standard output, however the command ends."""

import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from asyncmr.cli.startup import Restart

if TYPE_CHECKING:
    from asyncmr.wire.runs import RunOutcome


class Answer:
    """What a command has learnt about its run. With no `outcome`, the run is still going."""

    def __init__(self) -> None:
        self.id: str | None = None
        self.output: str | None = None
        self.outcome: RunOutcome | None = None
        self._real_stdout: int | None = None

    def take_stdout(self) -> None:
        """Send all else that this process and its children print to standard error."""
        sys.stdout.flush()
        self._real_stdout = os.dup(1)
        os.dup2(2, 1)

    def give_back_stdout(self) -> None:
        """No object is printed after this."""
        if self._real_stdout is not None:
            sys.stdout.flush()
            os.dup2(self._real_stdout, 1)
            os.close(self._real_stdout)
            self._real_stdout = None

    def print(self) -> None:
        if self._real_stdout is None:
            return
        outcome = self.outcome
        counters = sorted(outcome.counters.items()) if outcome else ()
        document = {
            "id": self.id,
            "state": outcome.state if outcome else "running",
            "reason": outcome.reason if outcome else None,
            "error": (outcome and outcome.error) or None,
            "output": self.output,
            "counters": {name: value if math.isfinite(value) else None for name, value in counters},
        }
        with open(self._real_stdout, "w", closefd=False) as stdout:
            print(json.dumps(document), file=stdout)


@contextmanager
def answering(arguments: list[str], owns_process: bool) -> Iterator[Answer]:
    """The arguments are not parsed yet, since a mistake in them has to be answered too.

    If the command `owns_process`, standard output stays taken, as the user's code may still print at exit.
    """
    answer = Answer()
    if "--json" in arguments and not {"--help", "-h"}.intersection(arguments):
        answer.take_stdout()
    try:
        yield answer
    except Restart:
        answer.give_back_stdout()
        raise
    except BaseException as error:
        from asyncmr.client.run import failure
        from asyncmr.errors import Reason

        answer.outcome = failure(error, otherwise=Reason.INTERNAL_ERROR) or answer.outcome
        raise
    finally:
        answer.print()
        if not owns_process:
            answer.give_back_stdout()
