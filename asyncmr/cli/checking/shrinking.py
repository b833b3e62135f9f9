"""Cuts an example down by delta debugging: it leaves out ever smaller parts, while the mistake shows."""

from collections.abc import Callable
from itertools import pairwise

_MAX_TESTS = 120


def shrink[T, E](items: list[T], evidence: E, test: Callable[[list[T]], E | None]) -> tuple[list[T], E]:
    """The fewest items found for which `test` still returns evidence, and the evidence for those."""
    parts, tests = 2, 0
    while len(items) > 1:
        edges = [len(items) * part // parts for part in range(parts + 1)]
        for start, end in reversed(list(pairwise(edges))):
            if (tests := tests + 1) > _MAX_TESTS:
                return items, evidence
            fewer = items[:start] + items[end:]
            if (found := test(fewer)) is not None:
                items, evidence, parts = fewer, found, max(2, min(parts - 1, len(fewer)))
                break
        else:
            if parts >= len(items):
                break
            parts = min(2 * parts, len(items))
    return items, evidence
