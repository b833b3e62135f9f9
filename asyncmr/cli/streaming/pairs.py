"""Turns a block of a command's lines into pairs for the shuffle.

A value is the whole line as a reducer will read it. A key is bytes that sort as the line should:

    [its partition]  [each part to sort by, in a form that sorts as bytes]  the line's own key
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.cli.streaming.fields import FieldSpans, Spans, line_array
from asyncmr.cli.streaming.key_spec import KeySpec
from asyncmr.cli.streaming.settings import Cut, Keying, StreamSettings
from asyncmr.columns.text import Numbers, from_rows, joined, offsets_and_data, words
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.partition import by_hash
from asyncmr.task.context import current_task

_PARTITION = np.dtype("<u4")
_DECIMAL = r"^ *(?P<sign>-?)0*(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*[1-9]))?"


def pairs_of(block: bytes, cut: Cut, settings: StreamSettings) -> Block:
    lines = line_array(block)
    whole = Spans.of_lines(block, lines)
    keys = Spans(block, whole.starts, FieldSpans(whole, cut.separator).end(cut.fields))
    key_array = keys.array()
    if cut.separator != settings.reducer_separator or (keys.ends == whole.ends).any():
        values = whole.narrowed(keys.ends + len(cut.separator), whole.ends).array()
        lines = joined([key_array, settings.reducer_separator, values, b"\n"])
    prefixes = _prefixes(keys, settings.keying)
    return Block(joined([*prefixes, key_array]) if prefixes else key_array, lines)


def partitions_of(keys: pa.Array) -> Numbers:
    offsets, data = offsets_and_data(keys)
    return words(data, offsets[:-1], np.full(len(keys), _PARTITION.itemsize))


def _prefixes(keys: Spans, keying: Keying) -> list[pa.Array]:
    if not keying.partition and not keying.order:
        return []
    fields = FieldSpans(keys, keying.separator)

    def part(spec: KeySpec) -> pa.Array:
        ends = keys.ends
        if spec.last_field:
            ends = (
                fields.start(spec.last_field) + spec.last_byte
                if spec.last_byte
                else fields.end(spec.last_field)
            )
        return keys.narrowed(fields.start(spec.first_field) + (spec.first_byte - 1), ends).array()

    prefixes = []
    if keying.partition:
        numbers = by_hash(current_task().reducers)(joined([part(spec) for spec in keying.partition]))
        prefixes.append(from_rows(numbers.astype(_PARTITION)))
    for spec in keying.order:
        ascending = _sortable_numbers(part(spec)) if spec.numeric else _sortable_text(part(spec))
        prefixes.append(_inverted(ascending) if spec.reverse else ascending)
    return prefixes


def _sortable_text(text: pa.Array) -> pa.Array:
    """No result begins with another, so it can be inverted, and more can follow it."""
    return joined([pc.replace_substring(text, b"\0", b"\0\xff"), b"\0\0"])


def _sortable_numbers(text: pa.Array) -> pa.Array:
    """By digits and not as floats, which would tie large ids. What is no number counts as zero."""
    _, data = offsets_and_data(text)
    if not len(data) or (data.min() >= ord("0") and data.max() <= ord("9")):  # Spares the slow pattern.
        return _magnitude(pc.ascii_ltrim(text.view(pa.string()), "0").view(pa.binary()), b"")
    sign, whole, fraction = pc.extract_regex(text, _DECIMAL).flatten()
    magnitude = _magnitude(whole, fraction)
    is_negative = (_lengths(sign) > 0) & (_lengths(whole) + _lengths(fraction) > 0)
    return pc.if_else(is_negative, _inverted(magnitude), magnitude) if is_negative.any() else magnitude


def _magnitude(whole: pa.Array, fraction: pa.Array | bytes) -> pa.Array:
    """Begins with a set bit, so that every inverted one, a negative number's, comes before it."""
    counts = _lengths(whole).astype(np.uint32) | np.uint32(2**31)
    return joined([from_rows(counts.astype(">u4")), whole, fraction, b"\0"])


def _lengths(column: pa.Array) -> Numbers:
    return np.diff(offsets_and_data(column)[0])


def _inverted(column: pa.Array) -> pa.Array:
    offsets, data = offsets_and_data(column)
    return pa.Array.from_buffers(pa.binary(), len(column), [None, pa.py_buffer(offsets), pa.py_buffer(~data)])
