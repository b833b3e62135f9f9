"""Runs the mapper, the combiner and the reducer inside a task."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from asyncmr.cli.streaming import aggregate, reporter
from asyncmr.cli.streaming.blocks import blocks_of_lines
from asyncmr.cli.streaming.environment import environment
from asyncmr.cli.streaming.fields import line_array
from asyncmr.cli.streaming.pairs import pairs_of
from asyncmr.cli.streaming.process import Command
from asyncmr.cli.streaming.properties import REPORTER_PREFIX
from asyncmr.cli.streaming.settings import StreamSettings
from asyncmr.cli.streaming.shipped import link_by_base_names
from asyncmr.formats.base import Batch, Split
from asyncmr.formats.compression import Write
from asyncmr.formats.line_arrays import contents
from asyncmr.shuffle.block import MAX_FOOTPRINT_BYTES, Block

# The arrays made from one block stay in the processor's cache, even if its lines are short.
_BLOCK_BYTES = 256 * 1024


def map_file(settings: StreamSettings, splits: Sequence[Split], batches: Iterator[Batch]) -> Iterator[object]:
    """Run the mapper over a task's share of one file. Yields pairs, or lines if the job has no reducers."""
    printed = _pipe("mapper", settings.commands.mapper, batches, settings, splits)
    if settings.reducers == 0:
        return map(line_array, printed)
    pairs: Iterator[Block] = (pairs_of(block, settings.key_boundary, settings) for block in printed)
    if settings.commands.aggregates:
        pairs = aggregate.counted_pairs(printed, settings)
    elif settings.commands.combiner:
        pairs = _combine(settings.commands.combiner, pairs, settings, splits)
    return ((block.keys, block.values) for block in pairs)


def write_part(settings: StreamSettings, batches: Iterator[Batch], write: Write) -> int:
    """Write lines, through the reducer if there is one; returns how many."""
    count, reducer = 0, settings.commands.reducer
    if reducer is None or settings.reducers == 0:
        for batch in batches:
            write(contents(batch))
            count += len(batch)
    elif settings.commands.aggregates:
        for block in blocks_of_lines(aggregate.result_lines(batches), _BLOCK_BYTES):
            write(block)
            count += block.count(b"\n")
    # With no input the reducer is not run. Hadoop drops what it prints then, typically a total for no key.
    elif (first := next(batches, None)) is not None:
        for block in _pipe("reducer", reducer, chain([first], batches), settings):
            write(block)
            count += block.count(b"\n")
    return count


def _combine(
    text: str, pairs: Iterator[Block], settings: StreamSettings, splits: Sequence[Split]
) -> Iterator[Block]:
    """Gather pairs up to half the memory budget, sort them and run the combiner on them; then repeat."""
    limit_bytes = min(settings.budget_bytes // 2, MAX_FOOTPRINT_BYTES)
    for first in pairs:
        held, held_bytes = [first], first.footprint_bytes
        while held_bytes < limit_bytes and (block := next(pairs, None)) is not None:
            held.append(block)
            held_bytes += block.footprint_bytes
        lines = (piece.values for piece in Block.concat(held).sorted(_BLOCK_BYTES))
        del held
        for printed in _pipe("combiner", text, lines, settings, splits):
            yield pairs_of(printed, settings.combiner_key_boundary, settings)


def _pipe(
    role: str, text: str, batches: Iterable[Batch], settings: StreamSettings, splits: Sequence[Split] = ()
) -> Iterator[bytes]:
    subject = splits[0].path if splits else ""
    link_by_base_names(settings.commands.nested_paths)
    prefix = settings.properties.get(REPORTER_PREFIX, reporter.PREFIX)
    command = Command(role, text, environment(settings, splits), settings.checks_exit_status, subject, prefix)
    block_bytes = max(1024, min(_BLOCK_BYTES, settings.budget_bytes // 256))
    return blocks_of_lines(command.pipe(map(contents, batches)), block_bytes)
