"""Encodes documents as valid UTF-8 and JSON, whatever text and numbers a job has put into them."""

import json
from math import isfinite
from typing import Any


def utf8(text: str) -> bytes:
    """A lone surrogate, as from a file name that is not UTF-8, is written as an escape."""
    return text.encode(errors="backslashreplace")


def json_bytes(document: Any) -> bytes:
    return json.dumps(_plain(document), ensure_ascii=False, allow_nan=False).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else utf8(value).decode()
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value
