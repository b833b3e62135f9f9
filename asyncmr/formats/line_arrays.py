"""Lines as Arrow string arrays, with no Python object for each."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns import concat, cuts
from asyncmr.columns.text import offsets_and_data
from asyncmr.formats.base import Batch, Split, Unreadable
from asyncmr.formats.text import LineBlock, TextReader, convert_blocks, with_lf_endings

_SLICE_BYTES = 512 << 10
_SLICE_ROWS = 32 << 10
_PAST_ANY_END = 1 << 31


def batches(reader: TextReader, split: Split, target_bytes: int) -> Iterator[Batch]:
    """A split's lines, joined into batches of at least half of `target_bytes` where there are enough."""
    parts: list[Batch] = []
    size_bytes = 0
    for lines in convert_blocks(reader.blocks(split, target_bytes), from_block, LineBlock.validate):
        if isinstance(lines, Unreadable):
            yield from [concat(parts), lines] if parts else [lines]
            parts, size_bytes = [], 0
            continue
        parts.append(lines)
        size_bytes += len(contents(lines)) + len(lines)
        if 2 * size_bytes >= target_bytes:
            yield concat(parts)
            parts, size_bytes = [], 0
    if parts:
        yield concat(parts)


def from_block(block: LineBlock) -> Batch:
    """The block's lines, without their endings."""
    block.validate()
    data = with_lf_endings(block.data)
    # One string over the block's own bytes, since `pa.array` would copy them.
    offsets = np.array([0, len(data) - 1 if data.endswith(b"\n") else len(data)], np.int32)
    whole = pa.StringArray.from_buffers(1, pa.py_buffer(offsets), pa.py_buffer(data))
    return pc.split_pattern(whole, "\n").flatten()


def to_bytes(lines: Batch) -> memoryview:
    # Appends LF to each line by replacing an empty slice past its end: four times as fast as a join.
    return contents(pc.binary_replace_slice(lines, _PAST_ANY_END, _PAST_ANY_END, "\n"))


def contents(array: Batch) -> memoryview:
    """The values of a string or binary array, end to end."""
    offsets, data = offsets_and_data(array)
    return data[offsets[0] : offsets[-1]].data


def is_text(batch: Batch) -> bool:
    return isinstance(batch, pa.StringArray) and not batch.null_count


def slices(batch: Batch) -> Iterator[Batch]:
    """A batch in parts small enough for what is made from each to stay in the cache."""
    members = batch.columns if isinstance(batch, pa.RecordBatch) else [batch]
    return (
        batch[start:end] for start, end in cuts(members or [pa.nulls(len(batch))], _SLICE_BYTES, _SLICE_ROWS)
    )
