"""Signs of progress that another thread can watch, at no cost to the loops that give them."""

from collections.abc import Iterator, Sized
from operator import length_hint


class Activity:
    """`steps` counts the calls, batches and segments that this process is done with.

    Within a step, `filling` is a list that grows, and `reading` an iterator over a list.
    """

    steps = 0
    filling: Sized = ()
    reading: Iterator[object] = iter(())

    @classmethod
    def step(cls) -> None:
        cls.steps += 1
        cls.filling, cls.reading = (), iter(())

    @classmethod
    def marker(cls) -> object:
        return cls.steps, len(cls.filling), length_hint(cls.reading)
