"""The functions and lines where the time goes, from the samples that slots take of their stacks."""

from typing import Any

import msgspec

from asyncmr.wire.profiles import ELSEWHERE, Site, largest_sites

_LISTED_SITES = 12
# Less than this is a dozen samples, whose shares would be mostly chance.
_LEAST_SECONDS = 1.0


def profile_document(seconds: dict[Site, float]) -> list[dict[str, Any]]:
    """The sites with the most time, each with its `share` of all. Empty if there are too few samples."""
    total = sum(seconds.values())
    if total < _LEAST_SECONDS:
        return []
    return [
        msgspec.structs.asdict(site) | {"seconds": took, "share": took / total}
        for site, took in largest_sites(seconds, _LISTED_SITES)
        if site != ELSEWHERE and took >= total / 200
    ]
