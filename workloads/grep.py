"""Keep the lines that match a regular expression, in their order. Map-only: nothing is shuffled."""

import re
from collections.abc import Iterator

import asyncmr as mr


def job(pattern: str, ignore_case: bool = False) -> mr.Job[str, str]:
    search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search

    def matching(line: str) -> Iterator[str]:
        if search(line):
            yield line

    return mr.Job(map=matching)
