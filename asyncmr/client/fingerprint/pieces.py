"""The graph of code and values, and the digest of all that one of its pieces reaches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xxhash import xxh3_128

from asyncmr.task.origin import Origin


@dataclass(slots=True)
class Notes:
    """What was met besides code and values.

    strings    short ones, which may name a file or a module
    libraries  the installed modules, Python's own included, and their members, by dotted name
    packages   the user's own modules, by their outermost name
    carried    what records may refer to by name: classes, and functions that are not only called

    `has_live_values` if a sequential run sees something in a module that importing it anew may not give.
    """

    strings: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    carried: set[Piece] = field(default_factory=set)
    origins: set[Origin] = field(default_factory=set)
    generators: set[int] = field(default_factory=set)
    factories: set[int] = field(default_factory=set)
    has_user_code: bool = False
    has_live_values: bool = False

    def add(self, other: Notes) -> None:
        self.strings |= other.strings
        self.libraries |= other.libraries
        self.packages |= other.packages
        self.carried |= other.carried
        self.origins |= other.origins
        self.generators |= other.generators
        self.factories |= other.factories
        self.has_user_code |= other.has_user_code
        self.has_live_values |= other.has_live_values


class Piece:
    """`fill` gives its digest and adds its links, when it is first reached. So a cycle needs no care.

    `name` is what a message calls it. Without one it goes by the label of the link to it, or else counts as
    part of the piece that has that link.
    """

    __slots__ = ("_fill", "digest", "links", "name", "notes", "subject")

    def __init__(self, fill: Callable[[Piece], bytes], name: str = "", subject: Any = None) -> None:
        self._fill, self.name, self.subject = fill, name, subject
        self.digest = b""
        self.links: list[tuple[str, Piece]] = []
        self.notes = Notes()

    def link(self, other: Piece, label: str = "") -> None:
        self.links.append((label, other))

    def complete(self) -> None:
        self.digest = self.digest or self._fill(self)


class Reach(NamedTuple):
    """All that a piece reaches. `parts` has each piece's own digest, with the name that it goes by."""

    digest: bytes
    parts: set[tuple[str, bytes]]
    notes: Notes


def reach(root: Piece) -> Reach:
    """Pieces are numbered as they are met, so the digest covers the graph's shape and needs no names."""
    whole, parts, notes = xxh3_128(), set[tuple[str, bytes]](), Notes()
    numbers, met = {root: 0}, [(root.name, root)]
    for name, piece in met:
        piece.complete()
        for label, other in piece.links:
            if other not in numbers:
                numbers[other] = len(met)
                met.append((other.name or label or name, other))
        whole.update(piece.digest + ascii([numbers[other] for _, other in piece.links]).encode())
        parts.add((name, piece.digest))
        notes.add(piece.notes)
    return Reach(whole.digest(), parts, notes)


def digest_of(*plain: object) -> bytes:
    """Of values whose `repr` says all about them."""
    return xxh3_128(ascii(plain).encode()).digest()


def by_name(parts: Iterable[tuple[str, bytes]]) -> dict[str, str]:
    grouped: dict[str, list[bytes]] = {}
    for name, digest in sorted(parts):
        grouped.setdefault(name, []).append(digest)
    return {name: xxh3_128(b"".join(digests)).hexdigest()[:16] for name, digests in grouped.items()}
