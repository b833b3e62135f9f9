"""A partition's value as a folder's name, and back."""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

NULL = "__HIVE_DEFAULT_PARTITION__"
MAX_NAME_BYTES = 255

PARSERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": {"true": True, "false": False}.__getitem__,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}
"""The types that a partition's values may have, by the name that a receipt gives them."""

# Hive's own list. With `/` and `\` in it, no value can lead out of its folder.
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")


def folder_name(column: str, value: Any) -> str:
    """`value` is None, or exactly of one of the types in `PARSERS`."""
    return f"{_escape(column)}={_text(value)}"


def field_of(name: str) -> tuple[str, str | None] | None:
    """The column and the text of the value, if the folder is a partition's."""
    column, equals, text = name.partition("=")
    if not (column and equals):
        return None
    return unquote(column), None if text == NULL else unquote(text)


def _text(value: Any) -> str:
    if value is None:
        return NULL
    if value == NULL:
        # Escape the first underscore, so that this text is not read back as None.
        return "%5F" + NULL[1:]
    if type(value) is bool:
        return str(value).lower()
    return _escape(format(value, "f") if type(value) is Decimal else str(value))


def _escape(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text)
