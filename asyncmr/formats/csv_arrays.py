"""The columnar path of `mr.csv`. Whatever Arrow would read differently goes through Python's parser."""

from codecs import BOM_UTF8
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from asyncmr.columns.text import offsets_and_data
from asyncmr.formats.base import Batch
from asyncmr.formats.csv_table import Table
from asyncmr.formats.text import Block


def batch(table: Table, block: Block) -> Batch:
    members = _regular_columns(table, block)
    if members is None:
        rows = table.rows(block)
        members = [pa.array([row[place] for row in rows], pa.string()) for place in range(len(table.names))]
    return pa.record_batch(members, names=table.names)


def _regular_columns(table: Table, block: Block) -> list[Batch] | None:
    options, data = table.options, block.data
    if table.needs_cleaning(block) or data.startswith(BOM_UTF8):
        return None
    if table.quoting and not table.quoting.is_well_formed(data):
        return None
    names = list(map(str, range(len(table.names))))
    with suppress(pa.ArrowInvalid):
        rows = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=table.header.delimiter, quote_char=options.quote or False, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        members = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in rows.columns
        ]
        if np.all(sum(np.diff(offsets_and_data(member)[0]) for member in members)):  # no row may be blank
            return members
    return None
