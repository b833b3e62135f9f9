"""Count the requests for each URL in Apache access logs.

The lesson: a job can import the modules beside it, and count what it leaves out.
"""

from collections.abc import Iterator

import access_log

import asyncmr as mr


def urls(line: str) -> Iterator[tuple[str, int]]:
    if hit := access_log.parse(line):
        yield hit.url, 1


job = mr.Job(map=urls, reduce=mr.sum)
