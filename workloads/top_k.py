"""The `k` commonest words, commonest first.

The lesson: each map task keeps its own best with `map_split`, so the one reducer gets very little.
"""

import heapq
from collections.abc import Iterator

import wordcount

import asyncmr as mr

Count = tuple[str, int]


async def main(cluster: mr.Cluster, inputs: list[str], output: str, k: int = 10) -> None:
    def best(counts: Iterator[Count]) -> list[Count]:
        return heapq.nsmallest(k, counts, key=lambda count: (-count[1], count[0]))

    def candidates(counts: Iterator[Count]) -> list[tuple[None, Count]]:
        return [(None, count) for count in best(counts)]

    def winners(_: None, counts: Iterator[Count]) -> list[Count]:
        return best(counts)

    counts = await cluster.run(wordcount.job, inputs)
    await cluster.run(mr.Job(map_split=candidates, reduce=winners, reducers=1), counts, output)
