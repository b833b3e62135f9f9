"""Rows into an output and back, through real jobs in this process."""

from pathlib import Path

import asyncmr as mr
from asyncmr.api.cluster import run_here


def save(rows, output, writer, **keywords):
    Path("one-line").write_text("x\n")
    job = mr.Job(map=lambda _: list(rows), write=writer)
    return mr.run(job, "one-line", output, sequential=True, **keywords)


def read(inputs, reader, batched=False, **keywords):
    """What a map gets, in order."""
    functions = {"map_batches": lambda batch: batch} if batched else {"map": lambda row: [row]}

    async def run():
        async with mr.Cluster.sequential(**keywords) as cluster:
            return list((await cluster.run(mr.Job(read=reader, **functions), inputs)).records())

    return run_here(run())


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])
