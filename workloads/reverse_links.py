"""Reverse a link graph: `source target` lines in; each target with the pages that link to it out.

The lesson: the map only chooses the key, and the shuffle does the work.
"""

from collections.abc import Iterator

import asyncmr as mr


def backwards(line: str) -> Iterator[tuple[str, str]]:
    if line.strip() and not line.startswith("#"):
        source, target, *_weight = line.split()
        yield target, source


def sources(target: str, pages: Iterator[str]) -> Iterator[tuple[str, str]]:
    yield target, " ".join(sorted(set(pages)))


job = mr.Job(map=backwards, reduce=sources)
