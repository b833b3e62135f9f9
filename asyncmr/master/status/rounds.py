"""Finds the loops in a sequence of steps or stages. Nothing marks a loop but that its rounds are alike."""

from collections.abc import Callable, Hashable, Iterator, Sequence

# Two that are alike are as often chance, such as the two sides of a join.
_LEAST_ROUNDS = 3
_LONGEST_ROUND = 32


def in_rounds[T](items: Sequence[T], likeness: Callable[[T], Hashable]) -> Iterator[list[Sequence[T]]]:
    """Cuts the items into stretches, each a list of its rounds. An item in no loop is one round of one."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(likeness(item), len(numbers)) for item in items]
    start = 0
    while start < len(items):
        length, rounds = _longest_loop(kinds, start)
        yield [items[first : first + length] for first in range(start, start + length * rounds, length)]
        start += length * rounds


def _longest_loop(kinds: list[int], start: int) -> tuple[int, int]:
    """The length and the number of its rounds. Of loops that cover as much, that with the shortest rounds."""
    best_length = best_rounds = 1
    for length, kind in enumerate(kinds[start + 1 : start + 1 + _LONGEST_ROUND], 1):
        if kind != kinds[start]:
            continue
        first, rounds = kinds[start : start + length], 1
        while kinds[start + rounds * length : start + (rounds + 1) * length] == first:
            rounds += 1
        if rounds >= _LEAST_ROUNDS and length * rounds > best_length * best_rounds:
            best_length, best_rounds = length, rounds
    return best_length, best_rounds
