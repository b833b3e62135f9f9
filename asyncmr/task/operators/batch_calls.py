"""Calls a `map_batches` function for each batch, and finds the rows of a batch on which it fails.

Whatever has gone wrong before, what goes on comes from one call on the batch without its bad rows. So
every attempt gives the same bytes.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from asyncmr.formats.base import Batch
from asyncmr.task import bad_records
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.sources.files import SplitReader

Call = Callable[[Batch], Iterable[Any]]


def batch_calls(
    attempt: RunningAttempt, call: Call, records: SplitReader, batches: Iterable[Batch]
) -> Iterator[Any]:
    for batch in batches:
        if attempt.retrying is not None and attempt.mark().position > attempt.retrying[-1]:
            return
        yield from _BatchInHand(attempt, call, records, batch).output()


def failing_rows(
    attempt: RunningAttempt, call: Callable[[list[int]], object], rows: list[int]
) -> Iterator[tuple[int, Exception]]:
    """Each row on which `call` fails, with its error, found by halving. The calls leave no trace."""
    attempt.progress.steps += 1
    try:
        with bad_records.undone(attempt):
            call(rows)
        return
    except Exception as error:
        if not bad_records.may_skip(attempt, error):
            raise
        failure = error
    if len(rows) == 1:
        yield rows[0], failure
        return
    del failure  # Its traceback holds the batch.
    yield from failing_rows(attempt, call, rows[: len(rows) // 2])
    yield from failing_rows(attempt, call, rows[len(rows) // 2 :])


class _BatchInHand:
    def __init__(self, attempt: RunningAttempt, call: Call, records: SplitReader, batch: Batch) -> None:
        self._attempt, self._call, self._records, self._batch = attempt, call, records, batch
        self._position = attempt.mark().position

    def output(self) -> Iterator[Any]:
        attempt, rows = self._attempt, len(self._batch)
        if attempt.retrying is not None:
            for row in self._rows_at(attempt.retrying):
                self._bad_rows([row])
            return
        bad = self._rows_at(attempt.run.assignment.skips)
        for row in bad:
            bad_records.leave_out(attempt, self._records.mark_row(row).describe())
        if bad_records.runs_alone(attempt, self._position, rows):
            self._try_each_row(bad)
        attempt.crash_note.note(replace(attempt.mark().describe(exactly=False), among=rows * (rows > 1)))
        if bad_records.is_skipping(attempt):
            yield from self._output_of_good_rows(bad)
        else:
            yield from self._call(self._batch)
        attempt.crash_note.note(None)

    def _rows_at(self, positions: Iterable[int]) -> list[int]:
        return sorted(
            row for position in positions if 0 <= (row := position - self._position) < len(self._batch)
        )

    def _others(self, rows: list[int]) -> list[int]:
        return sorted(set(range(len(self._batch))).difference(rows))

    def _try_each_row(self, skipped: list[int]) -> None:
        """If one of them crashes the slot, the crash note shows which."""
        with bad_records.undone(self._attempt):
            for row in self._others(skipped):
                self._attempt.crash_note.note(self._records.mark_row(row).describe(exactly=False))
                self._attempt.progress.steps += 1
                with suppress(Exception):
                    list(self._call(self._batch[row : row + 1]))

    def _output_of_good_rows(self, skipped: list[int]) -> list[Any]:
        """A call that fails is undone, so none of its output may have gone on."""
        checkpoint = bad_records.Checkpoint(self._attempt)
        try:
            return self._output_of(self._others(skipped)) if skipped else list(self._call(self._batch))
        except Exception as error:
            if not bad_records.may_skip(self._attempt, error):
                raise
        checkpoint.restore()
        return self._output_of(self._others(skipped + self._bad_rows(self._others(skipped))))

    def _bad_rows(self, rows: list[int]) -> list[int]:
        """Accuse those of the rows on which the function fails."""
        bad = []
        for row, error in failing_rows(self._attempt, self._output_of, rows):
            bad_records.accuse(self._attempt, self._records.mark_row(row), error)
            bad.append(row)
        return bad

    def _output_of(self, rows: list[int]) -> list[Any]:
        if not rows:
            return []
        is_whole_range = rows[-1] - rows[0] == len(rows) - 1
        chosen = self._batch[rows[0] : rows[-1] + 1] if is_whole_range else self._batch.take(pa.array(rows))
        return list(self._call(chosen))
