"""Says which of a dataset's writers has failed, and on what.

A writer pulls its records through all the operators of its stage, so their errors come out of it too. To tell
the two apart, it gets its records from a `WatchedWriter`, which sees every error that is not the writer's.
"""

from collections.abc import Callable, Iterator
from typing import Any

from asyncmr.errors import ContractError
from asyncmr.formats.base import Writer
from asyncmr.process.tracebacks import has_user_frames
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.call_site import NO_RECORD, CallSite
from asyncmr.task.origin import Origin
from asyncmr.task.streams import Stream


class WatchedWriter:
    """`role` is what an error calls the writer, such as "writer of 'kept'"."""

    def __init__(self, attempt: RunningAttempt, writer: Writer, role: str, stream: Stream) -> None:
        self._attempt, self._role, self._stream = attempt, role, stream
        self._names_its_record = type(writer).__module__.startswith("asyncmr.")
        self._has_stream_failed = False
        self._record: Any = NO_RECORD

    def records(self) -> Iterator[Any]:
        return self._watched(self._stream.records) if self._names_its_record else self._remembered()

    def batches(self) -> Iterator[Any]:
        return self._watched(self._stream.batches)

    def blame(self, error: Exception) -> None:
        """Put the error down to the writer, unless it is an operator's, the machine's or a fault of ours."""
        if self._has_stream_failed or not (isinstance(error, ContractError) or has_user_frames(error)):
            return
        attempt = self._attempt
        mark = CallSite(attempt, Origin(f"the {self._role}"), self._stream).mark(self._record)
        attempt.blamed, attempt.function, attempt.could_skip = mark, self._role, False

    def _watched(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        try:
            yield from start()
        except Exception:
            self._has_stream_failed = True
            raise

    def _remembered(self) -> Iterator[Any]:
        for record in self._watched(self._stream.records):
            self._record = record
            yield record
            self._record = record = NO_RECORD  # It may be large, and so may the next.
