"""Count each word, a word being a run of letters."""

import re
from collections.abc import Iterator

import asyncmr as mr

WORD = re.compile(r"[^\W\d_]+")


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in WORD.findall(line):
        yield word, 1


job = mr.Job(map=words, reduce=mr.sum)
