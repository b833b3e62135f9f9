"""The options that say how bytes become text."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from asyncmr.errors import InputError, UsageError
from asyncmr.formats.base import BuiltInFormat, Unreadable
from asyncmr.formats.limits import MAX_RECORD_BYTES

_ASCII_LINE_ENDS = ("utf-8", "ascii", "iso8859", "cp125", "cp437", "cp85", "koi8", "mac-")

# A lone surrogate stands in for undecodable bytes. It is not valid UTF-8 either, so the reader that
# meets it later reports it, with its line, as it does for a file that should have been UTF-8.
codecs.register_error("asyncmr.mark", lambda error: ("\udcff", error.end))


@dataclass(frozen=True, repr=False, kw_only=True)
class Decoding(BuiltInFormat):
    """`skips_bad_records` is not for users to give: `skipping_bad_records()` sets it."""

    encoding: str = "utf-8"
    errors: Literal["strict", "replace"] = "strict"
    max_record_bytes: int = MAX_RECORD_BYTES
    skips_bad_records: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise UsageError(
                f"encoding={self.encoding!r} is not a text encoding that Python knows."
            ) from None
        self.require_choice("errors", "strict", "replace")

    def skipping_bad_records(self) -> Self:
        return replace(self, skips_bad_records=True)

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name == "utf-8"

    @property
    def can_start_at_any_line(self) -> bool:
        """Whether a line's start can be found from the middle of a file, which is not so in UTF-16."""
        return codecs.lookup(self.encoding).name.startswith(_ASCII_LINE_ENDS)

    def as_utf8(self, pieces: Iterable[bytes], path: str) -> Iterable[bytes]:
        """The same text as UTF-8 that has yet to be validated."""
        plain = codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig") and self.errors == "strict"
        return pieces if plain else self._transcode(pieces, path)

    def _transcode(self, pieces: Iterable[bytes], path: str) -> Iterator[bytes]:
        errors = "asyncmr.mark" if self.errors == "strict" else self.errors
        try:
            for text in codecs.iterdecode(pieces, self.encoding, errors):
                yield text.encode("utf-8", "surrogatepass")
        except UnicodeError as error:
            raise InputError(f"{path}: {error}. Give another encoding=, such as 'utf-16-le'.") from None

    @property
    def undecodable(self) -> str:
        """What an error says about bytes that are not in the encoding."""
        return (
            f"the text is not {self.encoding}. Give the reader the file's encoding=, such as 'cp1252' or "
            "'utf-16', or errors='replace' to pass over stray bytes."
        )


def unreadable(data: bytes | bytearray, problem: str) -> Unreadable:
    return Unreadable(data.decode(errors="backslashreplace"), problem)
