"""A streaming job as an ordinary `mr.Job`. The client loads this, so Arrow is imported on use."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

from asyncmr.api.job import Job
from asyncmr.cli.streaming.blocks import with_plain_endings
from asyncmr.cli.streaming.properties import NAME
from asyncmr.cli.streaming.settings import StreamSettings
from asyncmr.formats import compression
from asyncmr.formats.base import Batch, Reader, Split, Writer, concatenate
from asyncmr.formats.lines import Lines
from asyncmr.shuffle import reducers
from asyncmr.storage import File
from asyncmr.task.batched import PerColumn, PerFile

_INPUT_BLOCK_BYTES = 256 * 1024
# Hadoop does not cut a file that is up to a tenth larger than a split.
_SPLIT_SLACK = 1.1


def streaming_job(settings: StreamSettings, codec: compression.Codec | None) -> Job[Any, Any]:
    commands = settings.commands
    shuffle: dict[str, Any] = {}
    if settings.reducers != 0:
        shuffle["reduce"] = reducers.values
        shuffle["partition"] = PerColumn(_partition) if settings.key_rules.partition else None
    texts = [text[:40] for text in (commands.mapper, commands.reducer) if text]
    # With no reducer in the maps' settings, a cache keeps their work when that is edited.
    of_maps = replace(
        settings, commands=replace(commands, reducer="aggregate" if commands.aggregates else None)
    )
    return Job(
        read=_RawLines(settings.smallest_split_bytes),
        map_batches=PerFile(partial(_map, of_maps)),
        write=_ReducerOutput(settings, codec),
        name=settings.properties.get(NAME) or f"stream: {', '.join(texts)}",
        **shuffle,
    )


def _map(settings: StreamSettings, splits: Sequence[Split], batches: Iterator[Batch]) -> Iterator[object]:
    from asyncmr.cli.streaming.commands import map_file

    return map_file(settings, splits, batches)


def _partition(keys: Batch, _reducers: int) -> Any:
    from asyncmr.cli.streaming.pairs import partitions_of

    return partitions_of(keys)


@dataclass(frozen=True)
class _RawLines(Reader):
    """Lines as `bytes` that end in LF, in whatever encoding they are."""

    smallest_split_bytes: int = 0

    def split(self, file: File, target_bytes: int) -> Iterable[Split]:
        is_whole = file.size_bytes <= self.smallest_split_bytes * _SPLIT_SLACK
        return Lines().split(
            file, max(target_bytes, file.size_bytes if is_whole else self.smallest_split_bytes)
        )

    def read(self, split: Split) -> Iterable[bytes]:
        return (line for batch in self.batches(split, _INPUT_BLOCK_BYTES) for line in batch.to_pylist())

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.cli.streaming.fields import line_array

        for block in Lines().blocks(split, min(target_bytes, _INPUT_BLOCK_BYTES)):
            yield line_array(with_plain_endings(block.data))


@dataclass(frozen=True)
class _ReducerOutput(Writer):
    """Pipes a task's sorted lines through the reducer, and writes what that prints."""

    settings: StreamSettings
    codec: compression.Codec | None

    @property
    def extension(self) -> str:
        return compression.extension(self.codec)

    def write(self, records: Iterator[bytes], file: BinaryIO) -> None:
        from asyncmr.columns import collect_records

        self.write_batches(collect_records(records), file)

    def join(self, files: Sequence[Split], target: BinaryIO) -> None:
        if files:
            concatenate(files, target)
        else:
            self.write(iter(()), target)

    def write_batches(self, batches: Iterator[Batch], file: BinaryIO) -> int:
        from asyncmr.cli.streaming.commands import write_part

        with compression.compressing(file, self.codec) as write:
            return write_part(self.settings, batches, write)
