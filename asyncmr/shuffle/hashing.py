"""A stable hash of keys. Equal keys hash alike, whatever column type carries them."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from asyncmr.columns.text import Numbers, is_text, offsets_and_data, words
from asyncmr.shuffle import keys as key_columns

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
# Past this length one call for a key is cheaper than a pass over the column for each eight bytes.
_LONG_KEY_BYTES = 128
# NumPy is quickest on what fits the processor's cache.
_ROWS = 16384


def hashes_of(keys: pa.Array) -> Numbers:
    """A 64-bit hash of each key. Use the high bits, which are the best mixed."""
    return np.concatenate([_hashes(keys[start : start + _ROWS]) for start in range(0, len(keys), _ROWS)])


def mix(hashes: Numbers, word: Numbers | np.uint64) -> Numbers:
    """Stir a word into each hash, in place."""
    hashes ^= hashes >> _HALF
    hashes ^= word
    hashes *= _MULTIPLIER
    return hashes


def _hashes(keys: pa.Array) -> Numbers:
    """Hashes each key's encoding, eight bytes at a time across all rows.

    The first byte, the type's tag, is left out. What remains of a text key is the text, so text needs no
    encoding.
    """
    offsets, data = offsets_and_data(keys if is_text(keys) else key_columns.encoded(keys))
    starts = offsets[:-1].astype(np.int64) + (0 if is_text(keys) else 1)
    lengths = offsets[1:] - starts
    hashes = lengths.view(np.uint64) * _MULTIPLIER
    # Up to this many bytes, every row takes part. After that, only the rows that are long enough.
    shared = max(8, min(int(lengths.min()) + 7, _LONG_KEY_BYTES) // 8 * 8)
    for depth in range(0, shared, 8):
        mix(hashes, words(data, starts + depth, lengths - depth))
    rows = np.flatnonzero((lengths > shared) & (lengths <= _LONG_KEY_BYTES))
    for depth in range(shared, _LONG_KEY_BYTES, 8):
        if not len(rows):
            break
        left = lengths[rows] - depth
        hashes[rows] = mix(hashes[rows], words(data, starts[rows] + depth, left))
        rows = rows[left > 8]
    rows, view = np.flatnonzero(lengths > _LONG_KEY_BYTES), data.data
    spans = zip(starts[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
    hashes[rows] = np.array([xxh3_64_intdigest(view[start:end]) for start, end in spans], np.uint64)
    return mix(hashes, _MULTIPLIER)
