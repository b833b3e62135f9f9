"""Keeps text in a CSV file from running as a formula in a spreadsheet, in a way that can be undone."""

import re

FIRST_CHARACTERS = frozenset("=+-@\t\r'")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_LATER_START = re.compile(r"\0[=+\-@\t\r']")
_NUMBER = re.compile(r"[+-](?:[0-9]++[.,]?[0-9]*+|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")


def escape(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def restore(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def may_start_any(cells: str) -> bool:
    """Whether any cell may need escaping. `cells` is all their texts, joined by NUL characters."""
    present = [mark for mark in FIRST_CHARACTERS if mark in cells]  # Far quicker than the search below.
    return bool(present) and (cells[0] in present or _LATER_START.search(cells) is not None)
