"""Chooses the writer for a dataset that was given none."""

import os
from typing import cast, get_args

from asyncmr.errors import UsageError
from asyncmr.formats import compression
from asyncmr.formats.base import Writer
from asyncmr.formats.csv import Csv
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.pairs import Pairs
from asyncmr.formats.parquet import Parquet
from asyncmr.formats.text_writer import TextWriter
from asyncmr.formats.tsv import Tsv

_WRITERS: dict[str, type[Writer]] = {".csv": Csv, ".jsonl": Jsonl, ".pairs": Pairs, ".parquet": Parquet}


def default_writer(output: str) -> Writer:
    """What the output's extension names, or else a job's default."""
    codec = compression.of_path(output)
    stem = os.path.splitext(output)[0] if codec else output
    kind = _WRITERS.get(os.path.splitext(stem)[1].lower(), Tsv)
    if codec is None:
        return kind()
    if not issubclass(kind, TextWriter) or codec not in get_args(compression.Codec.__value__):
        raise UsageError(f"no writer fits the name {output}: change the name, or give a writer")
    return kind(compression=cast(compression.Codec, codec))
