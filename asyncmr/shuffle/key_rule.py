"""The one rule for keys: which are allowed, which are equal, and in what order they come.

`encode` turns a key into bytes that are equal when the keys are and sort as the keys do. Across
types the order is None, numbers (NaN last), str, bytes, date, naive datetime, aware datetime, tuple.
`asyncmr.shuffle.keys` computes the same bytes for whole columns.
"""

import reprlib
import struct
import sys
from datetime import date, datetime, timedelta
from types import NoneType
from typing import Any

import numpy as np

from asyncmr.errors import ContractError

NONE, NUMBER, STR, BYTES, DATE, NAIVE, AWARE, TUPLE = (bytes([tag]) for tag in range(1, 9))
END = b"\x00"
ESCAPED_END = b"\x00\xff"
NO_REMAINDER = 0x8000
MAX_DEPTH = 64

_EXACT = frozenset([NoneType, bool, int, float, str, bytes, date])
_LARGEST = int(sys.float_info.max)
_MICROSECOND = timedelta(microseconds=1)


def plain(key: Any, depth: int = 0) -> Any:
    """The key in base types, which is how a reducer sees it."""
    if type(key) in _EXACT:
        return key
    if isinstance(key, tuple):
        if depth == MAX_DEPTH:
            raise ContractError(f"a key is nested more than {MAX_DEPTH} tuples deep: flatten it")
        return tuple([plain(member, depth + 1) for member in key])
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int):
        return int.__int__(key)
    if isinstance(key, float):
        return float.__float__(key)
    if isinstance(key, bytes):
        return bytes(memoryview(key))
    if isinstance(key, datetime):
        return key if type(key) is datetime else datetime.combine(key.date(), key.timetz())
    if isinstance(key, date):
        return date(key.year, key.month, key.day)
    if isinstance(key, np.datetime64):
        # Finer units would come out as a plain count.
        moment = key.astype("datetime64[us]").item() if isinstance(key.item(), int) else key.item()
        if not isinstance(moment, int):
            return moment
    elif isinstance(key, np.generic) and not isinstance(key, np.timedelta64) and type(key.item()) in _EXACT:
        return key.item()
    raise ContractError(
        f"the key {reprlib.repr(key)} is of type {type(key).__name__}, which cannot be a key: "
        "use None, bool, int, float, str, bytes, date, datetime or a tuple of them"
    )


def encode(key: Any, nested: bool = False) -> bytes:
    """The bytes of a plain key. Only inside a tuple does text need a mark at its end."""
    kind = type(key)
    if kind is str or kind is bytes:
        tag, text = (STR, key.encode("utf-8", "surrogatepass")) if kind is str else (BYTES, key)
        return bytes(tag + text.replace(END, ESCAPED_END) + END if nested else tag + text)
    if kind is tuple:
        return TUPLE + b"".join([encode(member, True) for member in key]) + END
    if key is None:
        return NONE
    if kind is date:
        return DATE + struct.pack(">I", key.toordinal())
    if kind is datetime:
        offset = key.utcoffset()
        since = key.replace(tzinfo=None) - datetime.min + timedelta(days=1) - (offset or timedelta())
        return (NAIVE if offset is None else AWARE) + struct.pack(">Q", since // _MICROSECOND)
    return NUMBER + _number(key)


def _number(number: float) -> bytes:
    """The nearest float, then what an integer has beyond it, so that both kinds share one order."""
    if isinstance(number, float):
        nearest, remainder = number + 0.0, 0
    else:
        nearest = float(max(-_LARGEST, min(number, _LARGEST)))
        remainder = number - int(nearest)
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest))
    bits = 2**64 - 1 if nearest != nearest else bits ^ (2**64 - 1 if nearest < 0 else 2**63)
    if abs(remainder) < NO_REMAINDER - 1:
        return struct.pack(">QH", bits, NO_REMAINDER + remainder)
    size = (abs(remainder).bit_length() + 7) // 8
    if remainder > 0:
        return struct.pack(">QHI", bits, 0xFFFF, size) + int(remainder).to_bytes(size)
    return struct.pack(">QHI", bits, 0, 2**32 - 1 - size) + int(256**size - 1 + remainder).to_bytes(size)
