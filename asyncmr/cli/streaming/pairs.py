"""Turns a block of a command's lines into pairs for the shuffle.

A value is the whole line as a reducer will read it. A key is bytes that sort as the line should:

    [its partition]  [each part to sort by, in a form that sorts as bytes]  the line's own key

The partition is there only with `--partition-key`, and the parts only with `--sort-key`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.cli.streaming.fields import FieldSpans, Spans, line_array
from asyncmr.cli.streaming.key_spec import KeySpec
from asyncmr.cli.streaming.settings import KeyBoundary, KeyRules, StreamSettings
from asyncmr.columns.text import Numbers, from_rows, joined, offsets_and_data, words
from asyncmr.shuffle.block import Block
from asyncmr.shuffle.partition import by_hash
from asyncmr.task.context import current_task

_PARTITION = np.dtype("<u4")
_DECIMAL = r"^ *(?P<sign>-?)0*(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*[1-9]))?"


def pairs_of(block: bytes, key_boundary: KeyBoundary, settings: StreamSettings) -> Block:
    lines = line_array(block)
    whole = Spans.of_lines(block, lines)
    keys = Spans(block, whole.starts, FieldSpans(whole, key_boundary.separator).end(key_boundary.fields))
    key_array = keys.array()
    if key_boundary.separator != settings.reducer_separator or (keys.ends == whole.ends).any():
        values = whole.narrowed(keys.ends + len(key_boundary.separator), whole.ends).array()
        lines = joined([key_array, settings.reducer_separator, values, b"\n"])
    prefixes = _prefixes(keys, settings.key_rules)
    return Block(joined([*prefixes, key_array]) if prefixes else key_array, lines)


def partitions_of(keys: pa.Array) -> Numbers:
    """The partition numbers that `pairs_of` put at the start of the keys."""
    offsets, data = offsets_and_data(keys)
    return words(data, offsets[:-1], np.full(len(keys), _PARTITION.itemsize))


def _prefixes(keys: Spans, key_rules: KeyRules) -> list[pa.Array]:
    if not key_rules.partition and not key_rules.order:
        return []
    fields = FieldSpans(keys, key_rules.separator)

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
    if key_rules.partition:
        numbers = by_hash(current_task().reducers)(joined([part(spec) for spec in key_rules.partition]))
        prefixes.append(from_rows(numbers.astype(_PARTITION)))
    for spec in key_rules.order:
        ascending = _sortable_numbers(part(spec)) if spec.numeric else _sortable_text(part(spec))
        prefixes.append(_inverted(ascending) if spec.reverse else ascending)
    return prefixes


def _sortable_text(text: pa.Array) -> pa.Array:
    """The text with an end mark, so that no result is a prefix of another.

    Inverting its bits then reverses the order exactly, and another part can follow it.
    """
    return joined([pc.replace_substring(text, b"\0", b"\0\xff"), b"\0\0"])


def _sortable_numbers(text: pa.Array) -> pa.Array:
    """Bytes that sort as the decimal numbers in the text do. Text that is not a number counts as zero.

    They are made from the digits, since floats would make large ids equal.
    """
    _, data = offsets_and_data(text)
    # Only digits, so the slow regular expression is not needed.
    if not len(data) or (data.min() >= ord("0") and data.max() <= ord("9")):
        return _magnitude(pc.ascii_ltrim(text.view(pa.string()), "0").view(pa.binary()), b"")
    sign, whole, fraction = pc.extract_regex(text, _DECIMAL).flatten()
    magnitude = _magnitude(whole, fraction)
    is_negative = (_lengths(sign) > 0) & (_lengths(whole) + _lengths(fraction) > 0)
    return pc.if_else(is_negative, _inverted(magnitude), magnitude) if is_negative.any() else magnitude


def _magnitude(whole: pa.Array, fraction: pa.Array | bytes) -> pa.Array:
    """Bytes that sort by absolute value: the number of digits before the point, then all the digits.

    The first bit is set. A negative number's bytes are inverted, so it sorts before all the others.
    """
    counts = _lengths(whole).astype(np.uint32) | np.uint32(2**31)
    return joined([from_rows(counts.astype(">u4")), whole, fraction, b"\0"])


def _lengths(column: pa.Array) -> Numbers:
    return np.diff(offsets_and_data(column)[0])


def _inverted(column: pa.Array) -> pa.Array:
    offsets, data = offsets_and_data(column)
    return pa.Array.from_buffers(pa.binary(), len(column), [None, pa.py_buffer(offsets), pa.py_buffer(~data)])
