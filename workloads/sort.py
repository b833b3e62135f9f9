"""Sort lines. The output files, in name order, are one sorted sequence."""

from collections.abc import Iterator

import asyncmr as mr


def job(key_length: int | None = None) -> mr.Job[str, str]:
    """With `key_length`, only that many characters count, and lines that tie keep their order."""

    def keyed(line: str) -> Iterator[tuple[str, str]]:
        yield line[:key_length], line

    if key_length is None:
        # The lines are their own keys, so no Python has to run for each.
        return mr.Job(map_batches=lambda lines: (lines, None), reduce=mr.values, partition=mr.by_range)
    return mr.Job(map=keyed, reduce=mr.values, partition=mr.by_range)
