"""Lines as Arrow string arrays, with no Python object for each."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns import concat, cuts
from asyncmr.columns.text import offsets_and_data
from asyncmr.formats.base import Batch, Split, Unreadable
from asyncmr.formats.text import LineBlock, TextReader, convert_blocks

_SLICE_BYTES = 512 << 10
_SLICE_ROWS = 32 << 10
_PAST_ANY_END = 1 << 31


def batches(reader: TextReader, split: Split, target_bytes: int) -> Iterator[Batch]:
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
    block.validate()
    data = block.data
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    if not data.endswith(b"\n"):
        ends = np.append(ends, len(data))
    # Lines and line endings alternate in one array over the block's own bytes; the lines are copied out.
    offsets = np.zeros(2 * len(ends), np.int32)
    offsets[1::2] = ends
    offsets[2::2] = ends[:-1] + 1
    both = pa.Array.from_buffers(
        pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    )
    evens = np.arange(0, len(offsets), 2, dtype=np.int32)
    indices = pa.Array.from_buffers(pa.int32(), len(evens), [None, pa.py_buffer(evens)])
    return pc.take(both, indices, boundscheck=False)


def to_bytes(lines: Batch) -> memoryview:
    # Replacing the nothing past each line's end is four times as fast as joining.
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
