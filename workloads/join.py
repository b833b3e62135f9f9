"""Join two CSV inputs, the larger first, on a column: `join.py orders.csv users.csv --on user`.

The output is JSON Lines of merged rows. Where both sides have a column, the first one's value stays.
The lesson: each `mr.Input` has a reader and a map of its own.
"""

from collections.abc import Iterator
from typing import Literal

import asyncmr as mr

Row = dict[str, str]


def merged(match: tuple[str, tuple[Row | None, Row | None]]) -> Iterator[Row]:
    _, (left, right) = match
    yield (right or {}) | (left or {})


async def main(
    cluster: mr.Cluster,
    inputs: list[str],
    output: str,
    on: str,
    how: Literal["inner", "left", "outer"] = "inner",
) -> None:
    if len(inputs) != 2:
        raise mr.UsageError(f"join.py takes two inputs, not {len(inputs)}: put a glob in quotes")

    def keyed(row: Row) -> Iterator[tuple[str, Row]]:
        yield row[on], row

    left, right = (mr.Input(side, read=mr.csv(), map=keyed) for side in inputs)
    matches = await mr.join(cluster, left, right, how=how)
    await cluster.run(mr.Job(map=merged, write=mr.jsonl()), matches, output)
