"""PageRank as LDBC Graphalytics defines it: `source target` lines in, `page<TAB>rank` out.

Every page starts at 1/N, and the rank of pages that link nowhere is spread over all pages.
The lesson: a loop of steps, whose results are the next steps' inputs.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import asyncmr as mr


def edge(line: str) -> Iterator[tuple[str, str]]:
    if line.strip() and not line.startswith("#"):
        source, target, *_weight = line.split()
        yield source, target
        yield target, ""  # It is a page even if it links nowhere.


def out_links(page: str, targets: Iterator[str]) -> Iterator[tuple[str, str]]:
    yield page, " ".join(filter(None, targets))


def spread(base: float, damping: float, page: str, values: Iterator[Any]) -> Iterator[tuple[str, float]]:
    # Values arrive in the order of the inputs: the page's links, then what it received, if anything.
    targets = next(values).split()
    rank = base + damping * next(values, 0.0)
    if not targets:
        mr.increment("dangling rank", rank)
        return
    share = rank / len(targets)
    for target in targets:
        yield target, share


def report(base: float, damping: float, page: str, values: Iterator[Any]) -> Iterator[tuple[str, float]]:
    next(values)
    yield page, base + damping * next(values, 0.0)


async def main(
    cluster: mr.Cluster, inputs: list[str], output: str, rounds: int = 10, damping: float = 0.85
) -> None:
    links = await cluster.run(mr.Job(map=edge, reduce=out_links), inputs)
    pages = links.counters["output_records"] or 1
    base, received = 1 / pages, list[mr.Result]()
    for _ in range(rounds):
        shares = await cluster.run(mr.Job(reduce=partial(spread, base, damping)), [links, *received])
        sums = await cluster.run(mr.Job(reduce=mr.sum), shares)  # No map, so no Python for each share.
        for spent in (shares, *received):
            spent.delete()
        base, received = (1 - damping + damping * shares.counters["dangling rank"]) / pages, [sums]
    await cluster.run(mr.Job(reduce=partial(report, base, damping)), [links, *received], output)
