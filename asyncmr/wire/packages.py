"""The packages that a job brings, as its client has resolved them."""

from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from asyncmr.wire.messages import Message


class Pin(Message, frozen=True):
    """One package at one version.

    name, version  by which a machine can tell that it has the package already; empty if only `line` tells
    marker         the machines that need it, as in a requirements file; empty for all
    line           what to install, as a line of a requirements file, with any hashes
    """

    name: str
    version: str
    marker: str
    line: str


class JobPackages(Message, frozen=True):
    """`options` are the lines of a requirements file that say where packages come from.

    No line holds a credential. `logins` gives, for each address that had one, the whole address. The master
    keeps those in memory only.
    """

    pins: tuple[Pin, ...]
    options: tuple[str, ...] = ()
    logins: dict[str, str] = {}

    @property
    def digest(self) -> str:
        return xxh3_128_hexdigest(ascii([(pin.line, pin.version) for pin in self.pins]).encode())

    def without_logins(self) -> JobPackages:
        return replace(self, logins={})

    def __repr__(self) -> str:
        return f"JobPackages({self.digest})"
