"""A message as an HTTP body. A job's code may be hundreds of megabytes, which msgpack would copy twice.

Large code therefore follows its message as plain bytes, and a header says where the message ends.
"""

from asyncio import IncompleteReadError
from collections.abc import AsyncIterator
from io import BytesIO
from typing import Any

from aiohttp import StreamReader
from msgspec.structs import replace

from asyncmr.wire.messages import MAX_CODE_BYTES, Malformed, pack, unpack

MESSAGE_SIZE_HEADER = "Asyncmr-Message-Bytes"
_PIECE_BYTES = 2**20


class Body:
    """An encoded message, which can be sent again if a request has to be repeated."""

    def __init__(self, message: Any) -> None:
        contents: list[bytes] = []
        if hasattr(message, "code") and message.code.size_bytes > _PIECE_BYTES:
            contents = message.code.contents
            message = replace(message, code=message.code.emptied())
        self._parts = [pack(message), *contents]
        self.size_bytes = sum(map(len, self._parts))
        self.headers = {"Content-Length": str(self.size_bytes), "Content-Type": "application/msgpack"}
        if contents:
            self.headers[MESSAGE_SIZE_HEADER] = str(len(self._parts[0]))

    def data(self) -> bytes | AsyncIterator[memoryview]:
        return self._parts[0] if self.size_bytes <= _PIECE_BYTES else self._pieces()

    async def _pieces(self) -> AsyncIterator[memoryview]:
        for part in self._parts:
            for start in range(0, len(part), _PIECE_BYTES):
                yield memoryview(part)[start : start + _PIECE_BYTES]


async def read_with_code(stream: StreamReader, message_size: str, kind: Any, limit_bytes: int) -> Any:
    """Read a message and the code that follows it. `message_size` is the value of `MESSAGE_SIZE_HEADER`."""
    if not (
        message_size.isascii()
        and message_size.isdigit()
        and len(message_size) < 20
        and int(message_size) <= limit_bytes
    ):
        raise Malformed(f"{MESSAGE_SIZE_HEADER} is not a size within the limit")
    try:
        message = unpack(await stream.readexactly(int(message_size)), kind)
        code = getattr(message, "code", None)
        if code is None or len(code.sizes) != 1 + len(code.files) or sum(code.sizes) > MAX_CODE_BYTES:
            raise Malformed("its code has no sizes within the limit")
        return replace(message, code=code.filled([await _read(stream, size) for size in code.sizes]))
    except IncompleteReadError:
        raise Malformed("it is cut short") from None


async def _read(stream: StreamReader, size_bytes: int) -> bytes:
    buffer = BytesIO()  # Its `getvalue` makes no copy, as `bytes(bytearray)` would.
    while left := size_bytes - buffer.tell():
        buffer.write(await stream.readexactly(min(left, _PIECE_BYTES)))
    return buffer.getvalue()
