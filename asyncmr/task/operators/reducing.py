"""The paper's reduce: one call for each key of a sorted partition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from asyncmr.shuffle import reducers
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.combining import fold_sorted
from asyncmr.task.functions import function_name
from asyncmr.task.operators.calls import calls
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.sources.shuffled import SortedPartition
from asyncmr.task.streams import ColumnStream, RecordStream, Stream, as_pairs


@dataclass(frozen=True, slots=True)
class Reduce(Operator):
    """`function(key, values)` yields records. It comes straight after a shuffle.

    The built-in reducers work on columns, unless single keys have to be left out or tried again.
    """

    function: Callable[..., Any]
    concurrency: int = 1

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        assert isinstance(stream, SortedPartition)
        label = f"reduce function {function_name(self.function)}"
        # For `mr.count`, the maps have counted, and what is left is to add up.
        function = reducers.sum if self.function is reducers.count else self.function
        by_key = attempt.run.assignment.skips or attempt.retrying is not None or attempt.folds_by_key
        if function is reducers.values and not by_key:
            return ColumnStream(lambda: (grouped.block.values for grouped in stream.sorted_blocks(label)))
        if isinstance(function, reducers.Fold) and not by_key:
            fold, attempt.has_folded_columns = function, True
            return ColumnStream(
                lambda: map(as_pairs, fold_sorted(attempt, fold, stream.sorted_blocks(label)))
            )

        def reduced() -> Iterator[Any]:
            outputs = calls(attempt, "reduce", function, stream.groups(label), self.concurrency)
            return chain(outputs, stream.after_last_key())

        return RecordStream(reduced, keeps_step=True)

    def user_parts(self) -> UserParts:
        return [("the reduce function", self.function)]
