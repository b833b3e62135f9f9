"""The part of the key rule that encodes numbers: `int`, `float` and `Decimal` in one order.

Equal numbers get equal bytes, whatever their types. A number is encoded in up to three parts:

- The nearest float, with its bits rearranged so that they sort as bytes.
- The *remainder*: the whole number by which it differs from that float. This tells apart large integers
  that round to one float.
- For a `Decimal` that is neither an integer nor a float: `FINER`, then its exponent and digits.
"""

import math
import struct
import sys
from decimal import Decimal

NO_REMAINDER = 0x8000
"""A remainder of 0. Small remainders are stored in 16 bits, added to this."""
FINER = b"\xff"
"""Begins extra bytes of precision, which sort a key just after the key that lacks them.

It is greater than any byte that can follow a member of a tuple, so that also holds inside tuples.
"""

_LARGEST = int(sys.float_info.max)
_INVERTED = bytes(range(255, -1, -1))


def encode_float(number: float) -> bytes:
    return _with_remainder(number + 0.0, 0)


def encode_int(number: int) -> bytes:
    nearest = float(max(-_LARGEST, min(number, _LARGEST)))
    return _with_remainder(nearest, number - int(nearest))


def encode_decimal(number: Decimal) -> bytes:
    """A `Decimal` that equals an `int` or a `float` gets the same bytes.

    The decimal context has no effect.
    """
    if not number.is_finite():
        return encode_float(math.nan if number.is_nan() else float(number))
    floor = math.floor(number)
    if number == floor:
        return encode_int(floor)
    nearest = max(-sys.float_info.max, min(float(number), sys.float_info.max)) + 0.0
    exact = Decimal.from_float(nearest)
    if number == exact:
        return encode_float(nearest)
    remainder = floor - int(nearest) if nearest.is_integer() else -(number < exact)
    digits = bytes(number.as_tuple().digits).rstrip(b"\0").hex()[1::2].encode()
    size = struct.pack(">Q", 2**63 + number.adjusted()) + digits + b"\0"
    return _with_remainder(nearest, remainder) + FINER + (size.translate(_INVERTED) if number < 0 else size)


def exact_decimal(numerator: int, power_of_two: int) -> Decimal:
    """`numerator / power_of_two`, without rounding."""
    places = power_of_two.bit_length() - 1
    sign, digits, _ = Decimal(numerator * 5**places).as_tuple()
    return Decimal((sign, digits, -places))


def _with_remainder(nearest: float, remainder: int) -> bytes:
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest))
    bits = 2**64 - 1 if nearest != nearest else bits ^ (2**64 - 1 if nearest < 0 else 2**63)
    if abs(remainder) < NO_REMAINDER - 1:
        return struct.pack(">QH", bits, NO_REMAINDER + remainder)
    size = (abs(remainder).bit_length() + 7) // 8
    if remainder > 0:
        return struct.pack(">QHI", bits, 0xFFFF, size) + remainder.to_bytes(size)
    return struct.pack(">QHI", bits, 0, 2**32 - 1 - size) + int(256**size - 1 + remainder).to_bytes(size)
