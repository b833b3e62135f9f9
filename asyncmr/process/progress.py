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

    A loop that is too tight to count its steps shows the list that it is `filling`, or the list iterator
    that it is `reading`. Their lengths tell that it moves, at no cost to it.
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
"""Outside an attempt, nobody looks at it."""


@contextmanager
def tracked_in(progress: Progress) -> Iterator[None]:
    global current
    before, current = current, progress
    try:
        yield
    finally:
        current = before
