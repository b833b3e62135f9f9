"""Copies chosen rows out of a column, which is most of the work of a shuffle."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns.text import Numbers, from_rows, is_text, offsets_and_data


def taker(column: pa.Array) -> Callable[[Numbers], pa.Array]:
    """A function that does `column.take(rows)` without checking that the rows exist.

    If all texts have one length, as ids and fixed records do, it computes where each row is. Looking that
    up in the offsets would miss the processor's cache.
    """
    if is_text(column) and len(column):
        offsets, data = offsets_and_data(column)
        width = int(offsets[1] - offsets[0])
        if width and offsets[-1] - offsets[0] == width * len(column) and (np.diff(offsets) == width).all():
            table = data[offsets[0] : offsets[-1]].view(f"V{width}")
            return lambda rows: from_rows(table.take(rows, mode="clip"), column.type)
    return lambda rows: pc.take(column, pa.array(rows), boundscheck=False)
