"""Keep the lines that resemble no earlier line, by the Jaccard similarity of their runs of three words.

The lesson: MinHash makes similar lines share a key, so only those are compared. It misses a pair
with a chance of (1 - similarity ** ROWS) ** BANDS: 1 in 4,600 at 0.8, and 1 in 3 at 0.5.
"""

from collections.abc import Iterator
from hashlib import shake_128

import numpy as np

import asyncmr as mr

BANDS, ROWS = 16, 4


def shingles(line: str) -> set[str]:
    words = line.lower().split()
    return {" ".join(words[start : start + 3]) for start in range(max(1, len(words) - 2))}


def buckets(line: str) -> Iterator[tuple[tuple[int, bytes], str]]:
    hashes = b"".join(shake_128(shingle.encode()).digest(4 * BANDS * ROWS) for shingle in shingles(line))
    signature = np.frombuffer(hashes, "<u4").reshape(-1, BANDS, ROWS).min(axis=0)
    for band, rows in enumerate(signature):
        yield (band, rows.tobytes()), line


def unless_marked(line: str, marks: Iterator[bool]) -> Iterator[str]:
    if not next(marks):  # The copies are the first input, so their marks come first.
        yield line


async def main(cluster: mr.Cluster, inputs: list[str], output: str, similarity: float = 0.8) -> None:
    def copies_in(bucket: tuple[int, bytes], lines: Iterator[str]) -> Iterator[tuple[str, bool]]:
        earlier: list[set[str]] = []
        for line in dict.fromkeys(lines):
            own = shingles(line)
            if any(len(own & other) / len(own | other) >= similarity for other in earlier):
                yield line, True
            earlier.append(own)

    copies = await cluster.run(mr.Job(map=buckets, reduce=copies_in), inputs)
    everything = mr.Input(inputs, map=lambda line: [(line, False)])
    await cluster.run(mr.Job(reduce=unless_marked), [copies, everything], output)
