"""Reads the members of tar and zip archives, with one in memory at a time.

A split's `detail` is the number of members that come before it, for error messages.
"""

import io
import lzma
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from asyncmr.errors import InputError
from asyncmr.formats import compression, ranges
from asyncmr.formats.base import Split
from asyncmr.formats.limits import MAX_ZIP_DIRECTORY_BYTES, too_large
from asyncmr.storage import File, is_url

_TAR_NAME = re.compile(r"\.(?:tar(?:\.(?:gz|gzip|bz2|bzip2|xz|zst|zstd|lz4))?|tgz|tbz2|txz|tzst)$", re.I)
_MACOS_METADATA = re.compile(r"(?:^|/)(?:__MACOSX/|\._[^/]*$|\.DS_Store$)")
_PIECE_BYTES = 32 << 10
_MAX_TAR_HEADER_BYTES = 16 << 20
# To cut a tar archive the client reads every header, which pays only if several tasks will share it.
_FEWEST_TAR_SPLITS = 8
# Each split of a zip archive reads the whole directory, so it holds at least this much for every entry.
_SPLIT_BYTES_PER_ZIP_ENTRY = 1024


@dataclass(frozen=True)
class Archive(ABC):
    file: File
    max_member_bytes: int

    @abstractmethod
    def splits(self, target_bytes: int) -> Iterable[Split]: ...

    @abstractmethod
    def members(self, split: Split) -> Iterator[tuple[str, bytes]]:
        """The path and the contents of each regular file, in the archive's order."""

    def _whole(self) -> Split:
        return ranges.whole(self.file)[0]

    def _path(self, name: str, size_bytes: int) -> str:
        """A member's path, always below the archive's own. Refuses a member that is over the size limit."""
        path = self.file.path + posixpath.normpath("/" + name.lstrip("/"))
        if size_bytes > self.max_member_bytes:
            raise InputError(f"{path}: {too_large('the member', self.max_member_bytes)}")
        return path

    @contextmanager
    def _reporting_damage(self, kind: str) -> Iterator[None]:
        damage = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
        try:
            yield
        except (*damage, EOFError, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):  # An errno means that reading failed, not that the data is bad.
                raise
            raise InputError(
                f"{self.file.path} is cut short, damaged or not a {kind} archive at all ({error}). "
                "Copy it again, or take it as it is with mr.files(archives=False)."
            ) from None


def of(file: File, max_member_bytes: int) -> Archive | None:
    """The archive that a file's name says it is, or None.

    The contents are not looked at: a .docx is a zip archive inside, but one file to its user.
    """
    if _TAR_NAME.search(file.path):
        return _Tar(file, max_member_bytes)
    return _Zip(file, max_member_bytes) if file.path.lower().endswith(".zip") else None


class _Tar(Archive):
    """A split runs from one header's offset to another's."""

    def splits(self, target_bytes: int) -> Iterable[Split]:
        file = self.file
        if is_url(file.path) or file.size_bytes < _FEWEST_TAR_SPLITS * target_bytes:
            return [self._whole()]
        with self._whole().open() as stream, self._reporting_damage("tar"):
            if compression.of_path(file.path) or compression.of_head(stream.read(tarfile.BLOCKSIZE)):
                return [self._whole()]
            stream.seek(0)
            splits, start, before, count = [], 0, 0, 0
            with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictHeader) as archive:
                for member in _headers(archive):
                    if member.offset - start >= target_bytes:
                        splits.append(Split(file, start, member.offset, member.offset - start, detail=before))
                        start, before = member.offset, count
                    count += _is_tar_record(member)
        return [*splits, Split(file, start, file.size_bytes, file.size_bytes - start, detail=before)]

    def members(self, split: Split) -> Iterator[tuple[str, bytes]]:
        with split.open() as stream, self._reporting_damage("tar"):
            pieces = self._pieces(stream, split)
            source: Any = _LimitedStream(pieces, split.path)
            with tarfile.open(fileobj=source, mode="r|", tarinfo=_StrictHeader, errors="replace") as archive:
                for member in _headers(archive):
                    source.allowed_bytes = member.size + _MAX_TAR_HEADER_BYTES
                    if member.islnk():
                        raise InputError(
                            f"{self._path(member.name, 0)} is a hard link, which holds no contents. "
                            "Make the archive with tar --hard-dereference."
                        )
                    if _is_tar_record(member):
                        path, contents = self._path(member.name, member.size), archive.extractfile(member)
                        assert contents is not None
                        yield path, contents.read()
            # Reading to the end also checks the checksum of a compressed file.
            if any(piece.strip(b"\0") for piece in source.rest(archive.offset)):
                raise tarfile.ReadError("there is more after its end mark")

    def _pieces(self, stream: BinaryIO, split: Split) -> Iterator[bytes]:
        if ranges.is_whole(split):
            yield from ranges.contents(stream, self.file, _PIECE_BYTES)
            return
        stream.seek(split.start)
        yield from ranges.stored_pieces(stream, split.end - split.start, _PIECE_BYTES)
        if split.end < self.file.size_bytes:
            yield bytes(tarfile.BLOCKSIZE)  # The block of zeros that ends an archive.


def _is_tar_record(member: tarfile.TarInfo) -> bool:
    return member.isfile() and not _MACOS_METADATA.search(member.name)


def _headers(archive: Any) -> Iterator[tarfile.TarInfo]:
    while member := archive.next():
        archive.members.clear()  # `tarfile` would keep every header in memory.
        yield member


class _StrictHeader(tarfile.TarInfo):
    """Raises an error for a damaged or missing header, which `tarfile` takes for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None


class _LimitedStream:
    """A stream over pieces of bytes that fails after `allowed_bytes`.

    `tarfile` reads a header into memory, whatever size the header claims to have.
    """

    def __init__(self, pieces: Iterator[bytes], path: str) -> None:
        self.allowed_bytes = _MAX_TAR_HEADER_BYTES
        self._pieces = pieces
        self._path = path
        self._piece = io.BytesIO()
        self._last = b""
        self._read_bytes = 0

    def read(self, size_bytes: int) -> bytes:
        if not (data := self._piece.read(size_bytes)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            data = self._piece.read(size_bytes)
        self._last = data
        self._read_bytes += len(data)
        self.allowed_bytes -= len(data)
        if self.allowed_bytes < 0:
            raise InputError(f"{self._path} has a header over the limit of {_MAX_TAR_HEADER_BYTES:,} bytes.")
        return data

    def rest(self, offset: int) -> Iterator[bytes]:
        """The bytes from `offset` to the end. `tarfile` may already have read a little past `offset`."""
        yield self._last[max(0, len(self._last) - (self._read_bytes - offset)) :]
        yield self._piece.read()
        yield from self._pieces


class _Zip(Archive):
    """A split holds the members whose own header starts in its range of bytes."""

    def splits(self, target_bytes: int) -> Iterable[Split]:
        file = self.file
        if file.size_bytes <= target_bytes:
            return [self._whole()]
        with self._opened() as (_, entries):
            target_bytes = max(target_bytes, _SPLIT_BYTES_PER_ZIP_ENTRY * len(entries))
            splits, start, before = [], 0, 0
            for count, entry in enumerate(entries):
                if count > before and entry.header_offset - start >= target_bytes:
                    end = entry.header_offset
                    splits.append(Split(file, start, end, end - start, detail=before))
                    start, before = end, count
        return [*splits, Split(file, start, file.size_bytes, file.size_bytes - start, detail=before)]

    def members(self, split: Split) -> Iterator[tuple[str, bytes]]:
        with self._opened() as (archive, entries):
            for entry in entries:
                if split.start <= entry.header_offset < split.end:
                    path = self._path(entry.filename, entry.file_size)
                    try:
                        member = archive.open(entry)
                    except RuntimeError as error:  # A password, or a method that Python lacks.
                        cause = "it is encrypted" if entry.flag_bits & 1 else error
                        raise InputError(f"{path} cannot be read ({cause}). Unpack the archive.") from None
                    with member:
                        contents = member.read(entry.file_size + 1)
                    yield path, contents

    @contextmanager
    def _opened(self) -> Iterator[tuple[zipfile.ZipFile, list[zipfile.ZipInfo]]]:
        with self._whole().open() as stream, self._reporting_damage("zip"):
            source: Any = _DirectoryGuard(stream, self.file.path)
            with zipfile.ZipFile(source) as archive:
                # The directory has been read, so the limit no longer applies.
                source.read = stream.read
                entries = [
                    entry
                    for entry in archive.infolist()
                    if not entry.is_dir()
                    and not _is_link(entry)
                    and not _MACOS_METADATA.search(entry.filename)
                ]
                if any(not 0 <= entry.header_offset < self.file.size_bytes for entry in entries):
                    raise zipfile.BadZipFile("its directory points outside it")
                yield archive, sorted(entries, key=lambda entry: entry.header_offset)


def _is_link(entry: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(entry.external_attr >> 16)


class _DirectoryGuard:
    """A stream that refuses a huge read, which is how `zipfile` would load an oversized directory."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self._stream = stream
        self._path = path

    def read(self, size_bytes: int = -1) -> bytes:
        if size_bytes > MAX_ZIP_DIRECTORY_BYTES:
            raise InputError(
                f"{self._path} has too many members: its directory is over the limit of "
                f"{MAX_ZIP_DIRECTORY_BYTES:,} bytes. Use tar, or several archives."
            )
        return self._stream.read(size_bytes)
