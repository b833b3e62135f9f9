"""The values in a block of JSON Lines."""

import gc
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, filterfalse
from typing import Any

import msgspec

from asyncmr.formats.base import Split, brief
from asyncmr.formats.limits import MAX_NESTING
from asyncmr.formats.text import LineBlock, MalformedRecord, TextReader

TOO_DEEP = f"the value is nested more than {MAX_NESTING} deep, which is the limit."
_NOT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++')
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}

# The scanner inside `json.loads`, which is twice as fast alone. It returns the value and where it ends.
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_decode = msgspec.json.Decoder().decode
# msgspec refuses some lines that `json` takes: NaN, 1e999, half of a surrogate pair.
_REFUSALS = (msgspec.MsgspecError, ValueError, RecursionError)


def parse(block: LineBlock) -> list[Any]:
    data = block.data
    lines = data.splitlines(keepends=True) if b"\r" in data else io.BytesIO(data)
    with suppress(*_REFUSALS):
        values = list(map(_decode, filterfalse(bytes.isspace, lines)))
        if _are_shallow(values):
            return values
    return [value for _, value in numbered_values(block)]


def numbered_values(block: LineBlock) -> Iterator[tuple[int, Any]]:
    """Each value with the index of its line."""
    for index, line in enumerate(block.lines()):
        if line.strip():
            yield index, load(line, index)


def load(line: str, index: int = 0) -> Any:
    if is_too_deep(line):
        raise MalformedRecord(TOO_DEEP, index)
    try:
        value, end = _scan(line, 0)
        if end == len(line):
            return value
    except StopIteration, ValueError:
        pass
    try:
        return json.loads(line)
    except ValueError as error:
        reason = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise MalformedRecord(
            f"{brief(line)} is not one JSON value ({reason}). "
            "For one JSON value a file, read with mr.documents() and call json.loads in map.",
            index,
        ) from None


def _are_shallow(values: list[Any]) -> bool:
    """Whether no value is nested near the limit.

    `gc.get_referents` lists the contents of all the containers of one level in a single call.
    """
    for _level in range(MAX_NESTING):
        values = gc.get_referents(*values)
        if not values:
            return True
    return False


def is_too_deep(text: str) -> bool:
    if len(text) <= MAX_NESTING or text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    return max(accumulate(map(_STEPS.__getitem__, _NOT_BRACKETS.sub("", text))), default=0) > MAX_NESTING


def record_lines(reader: TextReader, split: Split) -> Iterator[tuple[Split, int]]:
    """For `LineFinder`: the index of each line that is not blank."""
    lines = (line for block in reader.blocks(split) for line in block.data.splitlines())
    return ((split, index) for index, line in enumerate(lines) if line.decode(errors="replace").strip())
