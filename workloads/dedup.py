"""Keep one copy of each line.

The lesson: equal keys meet, and a combiner drops most copies before they are shuffled.
"""

from collections.abc import Iterator

import asyncmr as mr


def as_key(line: str) -> Iterator[tuple[str, int]]:
    yield line, 1


def once(line: str, copies: Iterator[int]) -> Iterator[str]:
    mr.increment("duplicates", sum(copies) - 1)
    yield line


job = mr.Job(map=as_key, combine=mr.sum, reduce=once)
