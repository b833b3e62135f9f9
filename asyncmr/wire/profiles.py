"""Where an attempt's time has gone, as samples of its stack show it."""

from asyncmr.wire.messages import Message


class Site(Message, frozen=True, array_like=True, omit_defaults=False):
    """A line of the user's code, and what ran `beneath` it: a library's function, or one of our activities.

    Time outside the user's functions has only `beneath`.
    """

    beneath: str
    function: str = ""
    file: str = ""
    line: int = 0
    source: str = ""


type Profile = tuple[tuple[Site, float], ...]
"""The sites that took longest, each with an estimate of its seconds."""

ELSEWHERE = Site("elsewhere")
"""Stands for all the sites that a profile has no room for."""


def largest_sites(seconds: dict[Site, float], most: int) -> Profile:
    """At most that many sites, the longest first, and then `ELSEWHERE` with the time of the others."""
    ranked = sorted((each for each in seconds.items() if each[0] != ELSEWHERE), key=lambda each: -each[1])
    rest = seconds.get(ELSEWHERE, 0.0) + sum(took for _, took in ranked[most:])
    return (*ranked[:most], (ELSEWHERE, rest)) if rest else tuple(ranked)
