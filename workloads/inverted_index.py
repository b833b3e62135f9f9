"""For each word: the number of documents that hold it, and their paths."""

import re
from collections.abc import Iterator

import asyncmr as mr

WORD = re.compile(r"[^\W\d_]+")


def postings(document: tuple[str, str]) -> Iterator[tuple[str, str]]:
    path, text = document
    for word in set(WORD.findall(text)):
        yield word, path


def posting_list(word: str, paths: Iterator[str]) -> Iterator[tuple[str, int, str]]:
    found = sorted(paths)
    yield word, len(found), ",".join(found)


job = mr.Job(map=postings, reduce=posting_list, read=mr.documents())
