"""How far the attempt that this process runs has come.

Readers, the sort and writers note here what they get done, and a thread of the slot looks at it to tell
a slow attempt from a stuck one. They are called from users' code too, so it cannot be passed down to them:
`current` is the one place where they find it.
"""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from operator import length_hint


class Progress:
    """`steps` counts finished calls, batches and segments, and `read_bytes` what was read from stores.

    A loop that cannot afford to count sets `filling` to the list that it appends to, or `reading` to the list
    iterator that it consumes. Their changing lengths show its progress, at no cost to the loop.
    """

    def __init__(self) -> None:
        self.steps = self.read_bytes = 0
        self.filling: Sized = ()
        self.reading: Iterator[object] = iter(())

    def finish_loop(self) -> None:
        self.steps += 1
        self.filling, self.reading = (), iter(())

    def marker(self) -> object:
        """A value that changes whenever the attempt gets anything done."""
        return self.steps, self.read_bytes, len(self.filling), length_hint(self.reading)


current = Progress()
"""The running attempt's progress. Outside an attempt, this is one that nobody reads."""


@contextmanager
def tracked_in(progress: Progress) -> Iterator[None]:
    global current
    before, current = current, progress
    try:
        yield
    finally:
        current = before
