"""Whole files as records."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from asyncmr.errors import InputError
from asyncmr.formats import ranges
from asyncmr.formats.base import Batch, ChunkReader, Split, Unreadable
from asyncmr.formats.decoding import Decoding, unreadable
from asyncmr.formats.limits import too_large
from asyncmr.formats.text import count_line_ends
from asyncmr.storage import File


@dataclass(frozen=True, repr=False, kw_only=True)
class Documents(Decoding, ChunkReader):
    """Each file is one `(path, text)`. Line endings stay as they are."""

    def split(self, file: File, target_bytes: int) -> list[Split]:
        return ranges.whole(file)

    def chunks(self, split: Split) -> Iterator[Any]:
        text = self._text(split)
        yield text if isinstance(text, Unreadable) else [(split.path, text)]

    def batches(self, split: Split, target_bytes: int) -> Iterator[Batch]:
        import pyarrow as pa

        text = self._text(split)
        yield (
            text if isinstance(text, Unreadable) else pa.record_batch({"path": [split.path], "text": [text]})
        )

    def position(self, split: Split, index: int) -> str:
        return "the whole file"

    def _text(self, split: Split) -> str | Unreadable:
        data = bytearray()
        with split.open() as stream:
            for piece in self.as_utf8(ranges.text_contents(stream, split.file, 1 << 20), split.path):
                data += piece
                if len(data) > self.max_record_bytes:
                    problem = too_large("the document", self.max_record_bytes)
                    raise InputError(f"{split.path}: {problem} Or read it with mr.lines().")
        if data.startswith(BOM_UTF8):
            del data[: len(BOM_UTF8)]
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            line = count_line_ends(bytes(data[: error.start])) + 1
            if self.skips_bad_records:
                return unreadable(data, f"line {line}: {self.undecodable}")
            raise InputError(f"{split.path}, line {line}: {self.undecodable}") from None
