"""A part of a key, in the notation of `sort -k`."""

import re
from dataclasses import dataclass

from asyncmr.errors import UsageError

_NUMBER = r"0*([1-9]\d{0,5})"
_SPEC = re.compile(rf"{_NUMBER}(?:\.{_NUMBER})?([nr]*)(?:,{_NUMBER}(?:\.(\d{{1,6}}))?([nr]*))?")


@dataclass(frozen=True, slots=True)
class KeySpec:
    """One `-k` option. Fields and bytes count from 1.

    A `last_field` of 0 means the end of the key, and a `last_byte` of 0 the end of the field.
    """

    first_field: int
    first_byte: int
    last_field: int
    last_byte: int
    numeric: bool
    reverse: bool


def parse_key_specs(options: str) -> tuple[KeySpec, ...]:
    """Parse options such as `-k1,1 -k2,2nr`. A separate `-n` or `-r` applies to each part without letters."""
    words = re.sub(r"-k\s+", "-k", options).split()
    lone = [word for word in words if re.fullmatch("-[nr]+", word)]
    parts = [word for word in words if word not in lone]
    if lone and not parts:
        parts = ["-k1"]  # The whole key.
    return tuple(_parse(part, "".join(lone)) for part in parts)


def _parse(part: str, default_letters: str) -> KeySpec:
    match = _SPEC.fullmatch(part[2:]) if part.startswith("-k") else None
    if match is None:
        raise UsageError(
            f"{part!r} is not a part of a key: write FIELD[.BYTE][,FIELD[.BYTE]], counting from 1, "
            "then n for numbers and r for descending, as in 2,2nr"
        )
    letters = match[3] + (match[6] or "") or default_letters
    places = int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)
    return KeySpec(*places, numeric="n" in letters, reverse="r" in letters)
