"""Sums that do not depend on how their values are grouped.

Floats are never rounded on the way. Their sum so far is kept as a few floats, its *terms*, which add up to it
exactly, and only the final sum is rounded: it is what `math.fsum` gives. The same holds for each member of
tuples of numbers, and of arrays of floats. Other values add as in `mr.sum`.
"""

import math
import reprlib
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr.columns.scalars import from_scalars
from asyncmr.columns.text import Numbers
from asyncmr.errors import ContractError
from asyncmr.shuffle.reducers.sums import add_decimals, total, widened
from asyncmr.task.combining import python_groups

_NUMBERS = frozenset([bool, int, float])
_LARGEST_EXPONENT = 1023


def terms_by_group(numbers: Numbers, starts: Numbers) -> Numbers | None:
    """For floats: a row of terms for each group, some of them 0. None if they are near the largest float.

    Adding a large power of two and taking it away again rounds each number to a coarse step. Multiples of
    that step add up with no error, in any order. What the rounding left over goes on to the next round.
    """
    terms, left = [], numbers
    if not (is_finite := np.isfinite(numbers)).all():
        with np.errstate(invalid="ignore"):
            terms.append(np.add.reduceat(np.where(is_finite, 0.0, numbers), starts))
        left = np.where(is_finite, numbers, 0.0)
    sizes = np.diff(starts, append=len(numbers))
    spare_bits = (int(sizes.max()) + 2).bit_length()
    while largest := max(left.max(), -left.min()):
        exponent = math.frexp(largest)[1] + spare_bits
        if exponent > _LARGEST_EXPONENT:
            return None
        coarse = left + math.ldexp(1.0, exponent)
        coarse -= math.ldexp(1.0, exponent)
        terms.append(np.add.reduceat(coarse, starts))
        left = left - coarse
    table = np.stack(terms or [np.zeros(len(starts))], axis=1)
    alone = np.flatnonzero(sizes == 1)  # One number should not become several terms.
    table[alone] = 0.0
    table[alone, 0] = numbers[starts[alone]] + 0.0
    return table


def rounded_by_group(terms: Numbers) -> Numbers:
    """The sum of each row that `terms_by_group` gave."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums: Numbers = terms.sum(axis=1)  # With up to two terms, this rounds only once.
    longer = np.flatnonzero(np.count_nonzero(terms, axis=1) > 2)
    sums[longer] = list(map(math.fsum, terms[longer].tolist()))
    return sums


def of_decimals(decimals: pa.Array, starts: Numbers) -> pa.Array | None:
    """The sum of each group of a column of decimals, or None if some cannot be added."""
    groups = python_groups(decimals, starts, np.append(starts[1:], len(decimals)))
    with suppress(ArithmeticError):
        return from_scalars(list(map(partial(reduce, add_decimals), groups)), Decimal)
    return None


def terms_of(values: list[Any]) -> list[Any]:
    """A few values with the same sum. It fails if they cannot be added."""
    kinds = set(map(type, values))
    if not kinds <= _NUMBERS and not kinds <= {Decimal, int}:
        _refuse_text(values, kinds)
        values = list(map(widened, values))
        kinds = set(map(type, values))
    if float in kinds and kinds <= _NUMBERS:
        return _float_terms(values) if len(kinds) == 1 else _mixed_terms(values)
    if kinds <= _NUMBERS:
        return [sum(values)]
    if kinds == {tuple} and _are_tuples_of_numbers(values):
        members = (terms_of(list(member)) for member in zip(*values, strict=True))
        return list(zip_longest(*members, fillvalue=0))
    if kinds == {np.ndarray} and (terms := _array_terms(values)):
        return terms
    return [reduce(add_decimals, values) if kinds <= {Decimal, int} else total(iter(values))]


def sum_of(values: list[Any]) -> Any:
    terms = terms_of(values)
    if len(terms) == 1:
        return terms[0]
    if type(terms[0]) is tuple:
        return tuple(sum_of(list(member)) for member in zip(*terms, strict=True))
    if type(terms[0]) is np.ndarray:
        return rounded_by_group(np.stack(terms, axis=-1).reshape(-1, len(terms))).reshape(terms[0].shape)
    if type(terms[0]) is float:
        return math.fsum(terms)
    if not math.isfinite(terms[-1]):
        return terms[-1]
    exact = sum(map(Fraction, terms))
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _are_tuples_of_numbers(tuples: list[Any]) -> bool:
    is_even = len(set(map(len, tuples))) == 1 and len(tuples[0]) > 0
    return is_even and _NUMBERS.issuperset(map(type, chain.from_iterable(tuples)))


def _array_terms(arrays: list[Numbers]) -> list[Numbers] | None:
    """None unless they are of floats and of one shape."""
    shape, size = arrays[0].shape, arrays[0].size
    if not size or any(each.dtype != np.float64 or each.shape != shape for each in arrays):
        return None
    if len(arrays) <= 2:
        return arrays
    terms = terms_by_group(np.stack(arrays, axis=-1).reshape(-1), np.arange(size) * len(arrays))
    return None if terms is None else [term.reshape(shape).copy() for term in terms.T]


def _refuse_text(values: list[Any], kinds: set[type]) -> None:
    if any(issubclass(kind, str | bytes | bytearray) for kind in kinds):
        raise text_refusal(next(value for value in values if isinstance(value, str | bytes | bytearray)))


def text_refusal(text: object) -> ContractError:
    return ContractError(
        f"the value {reprlib.repr(text)} is text, not a number: "
        "convert it first, with a function or with mr.csv(types=...)"
    )


def _mixed_terms(numbers: list[Any]) -> list[Any]:
    """The ints stay ints, since a float cannot hold every one."""
    whole = sum(number for number in numbers if type(number) is not float)
    return [whole, *_float_terms([number for number in numbers if type(number) is float])]


def _float_terms(floats: list[float]) -> list[Any]:
    """The last term is always a float, so that the sum is one. The first may be an int."""
    if not all(map(math.isfinite, floats)):
        return [sum(number for number in floats if not math.isfinite(number))]
    with suppress(OverflowError):
        terms: list[float] = []
        while term := math.fsum([*floats, *(-each for each in terms)]):
            terms.append(term)
        return terms or [0.0]
    return [sum(map(int, floats)), *_float_terms([math.modf(number)[0] for number in floats])]
