"""What is installed in the environment that asyncmr itself runs in."""

import sys
from collections.abc import Iterable
from importlib.metadata import Distribution, distributions

from packaging.markers import Marker
from packaging.utils import canonicalize_name, canonicalize_version

from asyncmr.wire.packages import Pin
from asyncmr.worker.environments.folders import root


def search_path() -> list[str]:
    """`sys.path`, less the environments that a client has added to it."""
    environments = f"{root()}/"
    return [entry for entry in sys.path if not entry.startswith(environments)]


def installed() -> dict[str, Distribution]:
    """By canonical name. Of two with one name, this has the one that Python would import."""
    found: dict[str, Distribution] = {}
    for each in distributions(path=search_path()):
        if name := each.metadata.get("Name"):
            found.setdefault(canonicalize_name(name), each)
    return found


def lacking(pins: Iterable[Pin]) -> list[Pin]:
    """Those that this machine needs, and does not have in just that version."""
    present = installed()
    return [
        pin
        for pin in pins
        if (not pin.marker or Marker(pin.marker).evaluate())
        and not (pin.name in present and _is_same(present[pin.name].version, pin.version))
    ]


def _is_same(one: str, other: str) -> bool:
    return canonicalize_version(one) == canonicalize_version(other)
