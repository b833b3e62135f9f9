"""A quicker way for a generated loop to gather short `str` keys, the commonest kind.

The loop runs just `lengths.append(text.write(key))`. `StringIO.write` rejects anything but a `str`, and
`bytearray.append` a length over 255, so no separate checks are needed. The keys end up end to end, which is
how Arrow stores them. An instance of a subclass of `str` loses its type, which is right for keys but not
for values.
"""

import io
from itertools import pairwise

import numpy as np
import pyarrow as pa

from asyncmr.columns.scalars import from_scalars

MAX_CHARACTERS = 255


class ShortKeys(bytearray):
    """The bytearray holds the length of each key, and `text` their characters.

    `text` may end with one extra key, which was written before its length was rejected.
    """

    def __init__(self) -> None:
        self.text = io.StringIO()
        self._whole: pa.Array | None = None

    def take(self, rows: int) -> pa.Array:
        """The column of the next `rows` keys, once all have been added."""
        whole = self._column() if self._whole is None else self._whole
        self._whole = whole[rows:]
        return whole[:rows]

    def _column(self) -> pa.Array:
        text, offsets = self.text.getvalue(), np.zeros(len(self) + 1, np.int32)
        np.cumsum(np.frombuffer(self, np.uint8), dtype=np.int32, out=offsets[1:])
        text = text[: offsets[-1]]
        try:
            data = text.encode()
        except UnicodeError:  # A lone surrogate.
            return from_scalars([text[start:end] for start, end in pairwise(offsets.tolist())], str)
        if len(data) > len(text):
            # Turn offsets in characters into offsets in bytes. In UTF-8, every byte but 10xxxxxx begins a
            # character.
            beginnings = np.flatnonzero(np.frombuffer(data + b"\0", np.int8) >= -64)
            offsets = beginnings[offsets].astype(np.int32)
        return pa.Array.from_buffers(
            pa.string(), len(self), [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        )
