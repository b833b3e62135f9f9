"""Plain text, a record a line."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from asyncmr.formats.base import Batch, Split
from asyncmr.formats.text import LineBlock, TextReader, convert_blocks
from asyncmr.formats.text_writer import Formatter, TextWriter


@dataclass(frozen=True, repr=False, kw_only=True)
class Lines(TextReader, TextWriter):
    """Each line is a `str` without its ending."""

    suffix = ".txt"

    def chunks(self, split: Split) -> Iterator[list[str]]:
        return convert_blocks(self.blocks(split), LineBlock.lines)

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        from asyncmr.formats import line_arrays

        return line_arrays.batches(self, split, target_bytes)

    def formatter(self) -> Formatter:
        return partial(self.line_by_line, _line, verbatim=str)

    def line_array(self, batch: Batch) -> Batch | None:
        from asyncmr.formats import line_arrays

        return batch if line_arrays.is_text(batch) else None


def _line(record: Any) -> str:
    if not isinstance(record, str):
        raise TypeError(f"a line is a str, not {type(record).__name__}. Yield a str, or write with mr.tsv().")
    return str.__str__(record)
