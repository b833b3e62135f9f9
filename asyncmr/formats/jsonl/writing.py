"""Records as JSON Lines."""

from collections.abc import Iterator
from typing import Any

import msgspec

from asyncmr.formats.base import Writer, unwritable
from asyncmr.formats.cells import to_json
from asyncmr.formats.jsonl.reading import TOO_DEEP, is_too_deep
from asyncmr.formats.limits import MAX_NESTING
from asyncmr.formats.text_writer import BUFFER_CHARACTERS, UNWRITABLE

_join = "".join


def encode(writer: Writer, records: Iterator[Any]) -> Iterator[bytearray]:
    encode_into = msgspec.json.Encoder().encode_into
    lines = bytearray()
    for record in records:
        size_bytes = len(lines)
        try:
            if is_plain := _is_plain(record, MAX_NESTING):
                encode_into(record, lines, size_bytes)
        except TypeError, ValueError:  # A key that is not text, half of a surrogate pair, a huge integer.
            is_plain = False
            del lines[size_bytes:]
        if not is_plain:
            lines += _line(writer, record)
        lines += b"\n"
        if len(lines) > BUFFER_CHARACTERS:
            yield lines
            lines = bytearray()
    yield lines


def _line(writer: Writer, record: Any) -> bytes:
    try:
        text = to_json(record)
        if is_too_deep(text):
            raise ValueError(TOO_DEEP)
        return text.encode()
    except UNWRITABLE as error:
        raise unwritable(writer, record, str(error)) from None


def _is_plain(value: Any, levels: int) -> bool:
    """Whether msgspec writes this as `json` does. They differ on NaN, exponents and the types JSON lacks."""
    kind = type(value)
    if kind is dict:
        _join(value)  # Raises TypeError unless the keys are text.
        members = value.values()
    elif kind is list or kind is tuple:
        members = value
    else:
        return kind is str or kind is int
    for member in members:
        kind = type(member)
        if kind is str or kind is int:
            continue
        if kind is float:
            if 1e-4 <= member < 1e16 or -1e16 < member <= -1e-4 or member == 0:
                continue
            return False
        if kind is not bool and member is not None and (levels == 1 or not _is_plain(member, levels - 1)):
            return False
    return True
