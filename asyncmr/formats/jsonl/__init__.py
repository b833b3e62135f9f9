"""JSON Lines: one JSON value a line.

Python's `json` defines what a line means and how a value is written. msgspec and Arrow do the same work
faster, and are used only where their answer is known to be the same.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from asyncmr.formats.base import Batch, Split
from asyncmr.formats.jsonl.reading import parse, record_lines
from asyncmr.formats.jsonl.writing import encode
from asyncmr.formats.layout import Partitioned
from asyncmr.formats.limits import PARSED_BYTES
from asyncmr.formats.text import LineFinder, TextReader, convert_blocks
from asyncmr.formats.text_writer import Formatter, TextWriter

_LINE_FINDER = LineFinder(record_lines)


@dataclass(frozen=True, repr=False, kw_only=True)
class Jsonl(TextReader, TextWriter, Partitioned):
    """Each line is one value, usually a `dict`. `schema` fixes the Arrow types for `map_batches`."""

    schema: Any = field(default=None, hash=False)
    where: Mapping[str, Any] | None = field(default=None, hash=False)

    suffix = ".jsonl"

    def chunks(self, split: Split) -> Iterator[list[Any]]:
        return convert_blocks(self.blocks(split, PARSED_BYTES), parse)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats.jsonl.arrays import BatchMaker

        maker = BatchMaker(self, split.file, self.schema)
        return convert_blocks(self.blocks(split, target_bytes), maker.batch, maker.check)

    def position(self, split: Split, index: int) -> str:
        return _LINE_FINDER.position(self, split, index)

    def formatter(self) -> Formatter:
        return partial(encode, self)
