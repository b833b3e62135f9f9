"""Each host's commonest words, from JSON Lines of `{"url": ..., "text": ...}`.

The lesson: a combiner may add but not cut, since only the reducer sees a host's whole count.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from wordcount import WORD

import asyncmr as mr


def page_terms(page: dict[str, str]) -> Iterator[tuple[str, Counter[str]]]:
    yield urlsplit(page["url"]).hostname or "", Counter(WORD.findall(page["text"].lower()))


def add(host: str, vectors: Iterator[Counter[str]]) -> Iterator[tuple[str, Counter[str]]]:
    total = Counter[str]()
    for vector in vectors:
        total.update(vector)
    yield host, total


def job(terms: int = 10) -> mr.Job[str, Counter[str]]:
    def commonest(host: str, vectors: Iterator[Counter[str]]) -> Iterator[dict[str, Any]]:
        for _, total in add(host, vectors):
            ranked = sorted(total.items(), key=lambda item: (-item[1], item[0]))
            yield {"host": host, "terms": dict(ranked[:terms])}

    return mr.Job(map=page_terms, combine=add, reduce=commonest, read=mr.jsonl(), write=mr.jsonl())
