"""Cut each client's requests in Apache access logs into visits, which a pause of `gap` seconds ends.

A line of output: client, start, seconds, requests, first URL, last URL.
The lesson: with `sort_values`, a reducer walks a key's values in order and holds none of them.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import access_log

import asyncmr as mr

Request = tuple[int, str]


def requests(line: str) -> Iterator[tuple[str, Request]]:
    if hit := access_log.parse(line):
        yield hit.client, (int(hit.time.timestamp()), hit.url)


def visit(client: str, first: Request, last: Request, count: int) -> tuple[Any, ...]:
    return client, datetime.fromtimestamp(first[0], UTC), last[0] - first[0], count, first[1], last[1]


def job(gap: int = 1800) -> mr.Job[str, Request]:
    def visits(client: str, in_order: Iterator[Request]) -> Iterator[tuple[Any, ...]]:
        first = last = next(in_order)
        count = 1
        for request in in_order:
            if request[0] - last[0] > gap:
                yield visit(client, first, last, count)
                first, count = request, 0
            last, count = request, count + 1
        yield visit(client, first, last, count)

    return mr.Job(map=requests, reduce=visits, sort_values=True)
