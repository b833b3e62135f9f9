"""Runs a job on a list, in this process, for the user's own unit tests."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from asyncmr.api.cluster import Cluster
from asyncmr.api.job import Input, Job
from asyncmr.client.blocking import run_here
from asyncmr.formats.base import Batch, Reader, Split
from asyncmr.plan.options import Keywords
from asyncmr.plan.result import CounterTotals
from asyncmr.storage import File


class Output(list[Any]):
    """The job's output records as it yielded them, in the order of its files, with its `counters`."""

    counters: CounterTotals


def run(job: Job[Any, Any], records: Iterable[Any], **keywords: Unpack[Keywords]) -> Output:
    """Run `job` on `records`, through the real shuffle. A failure raises `mr.JobFailed`.

    For a job with several inputs, give a list of `mr.Input(records, map=...)` instead.
    """
    given = list(records)
    inputs = given if given and all(isinstance(each, Input) for each in given) else [Input(given)]

    async def whole(folder: Path) -> Output:
        listed = []
        for number, each in enumerate(inputs):
            reader = _Listed(list(each.source))
            # Planning goes by files, so each list gets one, with a byte for each record.
            with open(folder / f"records-{number}", "wb") as file:
                file.truncate(len(reader.records))
            listed.append(replace(each, source=file.name, read=reader))
        async with Cluster.sequential(**keywords) as cluster:
            result = await cluster.run(job, listed)
            output = Output(result.records())
        output.counters = result.counters
        return output

    with TemporaryDirectory() as folder:
        return run_here(whole(Path(folder)))


@dataclass(frozen=True)
class _Listed(Reader):
    records: Sequence[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Listed, ((),)  # It never leaves this process.

    def split(self, file: File, target_bytes: int) -> list[Split]:
        starts = range(0, file.size_bytes, target_bytes)
        ends = (min(start + target_bytes, file.size_bytes) for start in starts)
        return [Split(file, start, end, end - start) for start, end in zip(starts, ends, strict=True)]

    def read(self, split: Split) -> Iterable[Any]:
        return self.records[split.start : split.end]

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        import pyarrow as pa

        rows = list(self.read(split))
        yield pa.RecordBatch.from_pylist(rows) if isinstance(rows[0], dict) else pa.array(rows)

    def position(self, split: Split, index: int) -> str:
        return f"record {split.start + index + 1}"
