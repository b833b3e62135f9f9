"""Encodes messages as msgpack. Fields are sent by name, and a missing one takes its default."""

import struct
import sys
from typing import Any

import msgpack
import msgspec

PROTOCOL_VERSION = 2
PROTOCOL_HEADER = "Asyncmr-Protocol"
REASON_HEADER = "Asyncmr-Reason"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

MAX_CODE_BYTES = 256 * 2**20
MAX_JOB_BYTES = 512 * 2**20
MAX_REQUEST_BYTES = 64 * 2**20

LENGTH = struct.Struct("<I")


# File names and error messages can hold lone surrogates.
_UNICODE_ERRORS = "surrogatepass"


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of every message. A field that has its default value is not sent."""


class Malformed(ValueError):
    """The bytes do not decode to the expected kind of message."""


def pack(message: object) -> bytes:
    plain = msgspec.to_builtins(message, builtin_types=(bytes,))
    return bytes(msgpack.packb(plain, unicode_errors=_UNICODE_ERRORS))


def unpack[T](data: bytes, kind: type[T] | Any) -> T:
    try:
        plain = msgpack.unpackb(data, unicode_errors=_UNICODE_ERRORS)
        message: T = msgspec.convert(plain, kind, builtin_types=(bytes,))
    except (ValueError, TypeError, msgspec.ValidationError, msgpack.UnpackException) as error:
        raise Malformed(str(error) or "not msgpack") from None
    return message


def framed(message: Message) -> bytes:
    """The message behind its `LENGTH`, for a place where other bytes follow it."""
    body = pack(message)
    return LENGTH.pack(len(body)) + body


class StreamDecoder[T]:
    """Decodes packed messages that follow each other on a socket, however the reads cut them up."""

    def __init__(self, kind: type[T] | Any) -> None:
        self._kind = kind
        # Both ends are our own processes, so the size is not limited. The buffer starts at `read_size`.
        self._unpacker = msgpack.Unpacker(unicode_errors=_UNICODE_ERRORS, max_buffer_size=0, read_size=2**16)

    def feed(self, data: bytes) -> list[T]:
        """Returns the messages that `data` completes."""
        self._unpacker.feed(data)
        return [msgspec.convert(plain, self._kind, builtin_types=(bytes,)) for plain in self._unpacker]
