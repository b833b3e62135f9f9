"""PageRank as LDBC Graphalytics defines it: `source target` lines in, `page<TAB>rank` out.

Every page starts at 1/N, and the rank of pages that link nowhere is spread over all pages.
The lesson: a loop over datasets, which persists what it uses twice.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import asyncmr as mr

Links = tuple[str, str]  # A page, and those that it links to, with spaces between them.


def edge(line: str) -> Iterator[tuple[str, str]]:
    if line.strip() and not line.startswith("#"):
        source, target, *_weight = line.split()
        yield source, target
        yield target, ""  # It is a page even if it links nowhere.


def out_links(page: str, targets: Iterator[str]) -> Iterator[Links]:
    yield page, " ".join(filter(None, targets))


def shares(ranked: tuple[Links, float]) -> Iterator[tuple[str, float]]:
    targets = ranked[0][1].split()
    share = ranked[1] / (len(targets) or 1)
    for target in targets:
        yield target, share


def new_rank(base: float, damping: float, match: tuple[Links, Any]) -> tuple[Links, float]:
    links, received = match
    return links, (base + damping * received[1] if received else base)


def pipeline(inputs: list[str], rounds: int = 10, damping: float = 0.85) -> mr.Dataset[tuple[str, float]]:
    links = mr.read(inputs, mr.lines()).flat_map(edge).group_by(0).reduce(out_links, value=1).persist()
    pages = links.count() or 1
    ranks = links.map(lambda page: (page, 1 / pages))
    for _ in range(rounds):
        received = ranks.flat_map(shares).group_by(0).sum(1).persist()
        (passed_on,) = received.aggregate(rank=mr.agg.sum(1)).collect()
        base = (1 - damping * (passed_on["rank"] or 0)) / pages  # All other rank goes to every page.
        ranks = links.join(received, on=0, how="left").map(partial(new_rank, base, damping))
    return ranks.map(lambda ranked: (ranked[0][0], ranked[1]))
