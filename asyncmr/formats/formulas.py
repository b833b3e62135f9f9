"""Keeps text in a CSV file from running as a formula in a spreadsheet, in a way that can be undone."""

import re

FIRST_CHARACTERS = frozenset("=+-@\t\r'")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-](?:[0-9]++[.,]?[0-9]*+|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")


def escape(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def restore(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
