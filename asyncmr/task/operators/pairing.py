"""Where a dataset's records become the `(key, value)` pairs of a job that is applied to it."""

from collections.abc import Iterator
from dataclasses import dataclass

from asyncmr.errors import ContractError
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator
from asyncmr.task.streams import BlockStream, Stream


@dataclass(frozen=True, slots=True)
class AsPairs(Operator):
    """A record that is not a pair, or whose key cannot be one, is put down to the operator at `origin`."""

    origin: Origin

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        def blocks() -> Iterator[Block]:
            try:
                yield from stream.blocks()
            except ContractError:
                if attempt.blamed is None:
                    attempt.function = f"operator {self.origin}"
                raise

        return BlockStream(blocks)
