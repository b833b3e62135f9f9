"""Reads and writes `mr.tsv` as Arrow data, with no Python object for each record."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr import columns
from asyncmr.formats import line_arrays
from asyncmr.formats.base import Batch
from asyncmr.formats.text import LineBlock, convert_blocks
from asyncmr.formats.tsv.escapes import ESCAPES, unescape


def tables(blocks: Iterable[LineBlock], escapes: object) -> Iterator[Batch]:
    """Record batches of string columns named "0", "1" and so on."""
    width = None

    def table(block: LineBlock) -> Batch:
        nonlocal width
        rows = pc.split_pattern(line_arrays.from_block(block), "\t")
        widths = np.diff(rows.offsets.to_numpy())
        width = width or int(widths[0])
        for index in np.flatnonzero(widths != width)[:1]:
            problem = (
                f"{widths[index]} columns where earlier lines have {width}. Use map, or read with mr.lines()."
            )
            raise block.error(problem, int(index))
        members = [pc.list_element(rows, number) for number in range(width)]
        if escapes is True or (escapes and width > 1):
            members = list(map(_unescaped, members))
        return pa.record_batch(members, names=list(map(str, range(width))))

    return convert_blocks(blocks, table, LineBlock.validate)


def _unescaped(texts: Batch) -> Batch:
    if not _has_backslash(texts):
        return texts
    escaped = pc.match_substring(texts, "\\")
    plain = pa.array(map(unescape, texts.filter(escaped).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, escaped, plain)


def lines(batch: Batch, escapes: object) -> Batch | None:
    """The line of each record, or None if only Python can make them."""
    if line_arrays.is_text(batch) and escapes is not True:
        return batch
    # A mixed column may hold bare `str` records, which `_cells` would wrongly escape.
    if isinstance(batch, pa.RecordBatch) or columns.mixed.is_mixed(batch):
        return None
    texts = _cells(batch)
    if texts is None or escapes is True or (escapes is not False and len(columns.fields(batch) or ()) > 1):
        return texts
    return None if _has_backslash(texts) else texts


def _has_backslash(texts: Batch) -> bool:
    return b"\\" in bytes(line_arrays.contents(texts))


def _cells(array: Batch) -> Batch | None:
    if array.null_count:
        return None
    if line_arrays.is_text(array):
        data = bytes(line_arrays.contents(array))
        for character, escaped in ESCAPES.items():
            if character.encode() in data:
                array = pc.replace_substring(array, character, escaped)
        return array
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    if pa.types.is_float64(array.type):
        return _floats(array)
    if columns.mixed.is_mixed(array):
        parts = [(rows, _cells(part)) for rows, part in columns.mixed.parts_of(array)]
        return None if any(cells is None for _, cells in parts) else columns.mixed.interleave(parts)
    members = [_cells(member) for member in columns.fields(array) or ()]
    if not members or any(member is None for member in members):
        return None
    return columns.text.joined(members, "\t")


def _floats(array: Batch) -> Batch:
    """The texts that `repr` gives.

    Arrow prints the same digits, but leaves out ".0" and switches to exponents at other sizes.
    """
    values = array.to_numpy()
    sizes = np.abs(values)
    with np.errstate(invalid="ignore"):
        unlike = ~((sizes >= 1e-4) & (sizes < 1e9) | (sizes == 0))
        whole = values == np.floor(values)
    texts = array.cast(pa.string())
    if whole.any():
        texts = columns.text.joined([texts, pa.array(["", ".0"], pa.string()).take(whole.view(np.uint8))])
    if unlike.any():
        reprs = pa.array(list(map(repr, values[unlike].tolist())), pa.string())
        texts = pc.replace_with_mask(texts, pa.array(unlike), reprs)
    return texts
