"""Messages as msgpack. Fields go by name, so a reader fills in the defaults of those that it misses."""

import sys
from typing import Any, TypeVar

import msgpack
import msgspec

PROTOCOL_VERSION = 2
PROTOCOL_HEADER = "Asyncmr-Protocol"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

MAX_CODE_BYTES = 256 * 2**20
MAX_JOB_BYTES = 512 * 2**20
MAX_REQUEST_BYTES = 64 * 2**20

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class Malformed(ValueError):
    """Bytes are not the message that they should be."""


def pack(message: object) -> bytes:
    plain = msgspec.to_builtins(message, builtin_types=(bytes,))
    # File names and error messages can hold lone surrogates.
    return bytes(msgpack.packb(plain, unicode_errors="surrogatepass"))


def unpack(data: bytes, kind: type[T] | Any) -> T:
    try:
        plain = msgpack.unpackb(data, unicode_errors="surrogatepass")
        message: T = msgspec.convert(plain, kind, builtin_types=(bytes,))
    except (ValueError, TypeError, msgspec.ValidationError, msgpack.UnpackException) as error:
        raise Malformed(str(error) or "not msgpack") from None
    return message
