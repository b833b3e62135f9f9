"""`--reducer aggregate`, for mappers that print `FUNCTION:name<TAB>value`.

To shrink the shuffle, a map gathers a few megabytes of lines and sends each distinct one once, with the
number of times that it was printed. The fields are divided by CR, which no line can hold:

    times CR key CR value LF

The shuffle sorts a key's lines by value, so a reducer counts distinct values without holding them.
Only the terms of a `DoubleValueSum` travel one by one and in input order, since their sum depends on it.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from io import BytesIO
from itertools import accumulate, chain, groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.cli.streaming.blocks import blocks_of_lines
from asyncmr.cli.streaming.fields import line_array
from asyncmr.cli.streaming.pairs import pairs_of
from asyncmr.cli.streaming.settings import StreamSettings
from asyncmr.columns.text import joined
from asyncmr.errors import JobFailed
from asyncmr.formats.base import Batch
from asyncmr.formats.line_arrays import contents
from asyncmr.shuffle.block import Block

_Values = Iterable[tuple[bytes, int]]
"""A key's values, each with the number of times that it was printed."""

_BUFFER_BYTES = 4 * 2**20
_INTEGER = re.compile(rb"\s*[-+]?[0-9]{1,19}\s*")


def counted_pairs(printed: Iterable[bytes], settings: StreamSettings) -> Iterator[Block]:
    """The map side: the pairs to shuffle, for the lines that a mapper printed."""
    for block in blocks_of_lines(printed, min(_BUFFER_BYTES, settings.budget_bytes // 64)):
        lines = line_array(block)
        is_float_term = _is_for("DoubleValueSum", lines)
        if len(terms := lines.filter(is_float_term)):
            pairs = pairs_of(bytes(contents(terms)), settings.key_boundary, settings)
            yield Block(pairs.keys, joined([b"1\r", pairs.values]))
        distinct, times = pc.value_counts(lines.filter(pc.invert(is_float_term))).flatten()
        if len(distinct):
            pairs = pairs_of(bytes(contents(distinct)), settings.key_boundary, settings)
            yield Block(
                joined([pairs.keys, _values_to_sort_by(pairs.values)]),
                joined([times.cast(pa.string()).cast(pa.binary()), b"\r", pairs.values]),
            )


def result_lines(batches: Iterable[Batch]) -> Iterator[bytes]:
    """The reduce side: a line of output for each key."""
    lines = chain.from_iterable(BytesIO(contents(batch)) for batch in batches)
    rows = (line[:-1].split(b"\r") for line in lines)
    for key, group in groupby(rows, itemgetter(1)):
        function, colon, name = key.partition(b":")
        if not colon or (aggregate := _BY_LOWER_CASE.get(function.lower())) is None:
            raise JobFailed(
                f"--reducer aggregate got the key {_quoted(key)}: begin each key with a function and a "
                f"colon. There are {', '.join(_FUNCTIONS)}"
            )
        try:
            yield b"%s\t%s\n" % (name, aggregate((value, int(times)) for times, _, value in group))
        except ValueError as error:
            raise JobFailed(f"--reducer aggregate cannot compute {_quoted(key)}: {error}") from None


def _is_for(function: str, lines: pa.Array) -> pa.Array:
    return pc.starts_with(lines, f"{function}:", ignore_case=True)


def _values_to_sort_by(lines: pa.Array) -> pa.Array:
    """Each line's value. For a histogram it lacks the optional count, so that equal values sort together."""
    values = pc.list_element(pc.split_pattern(lines, b"\r"), 1)
    may_have_count = _is_for("ValueHistogram", lines)
    if not may_have_count.true_count:
        return values
    return pc.if_else(may_have_count, pc.replace_substring_regex(values, r"\t[^\t]*\n", "\n"), values)


def _long_sum(values: _Values) -> bytes:
    return b"%d" % sum(_integer(value) * times for value, times in values)


def _long_extreme(pick: Callable[[Iterable[int]], int], values: _Values) -> bytes:
    return b"%d" % pick(_integer(value) for value, _ in values)


def _string_extreme(pick: Callable[[Iterable[bytes]], bytes], values: _Values) -> bytes:
    return pick(value for value, _ in values)


def _double_sum(values: _Values) -> bytes:
    total = 0.0
    for value, _ in values:  # `sum` rounds differently from one version of Python to the next.
        try:
            total += float(value)
        except ValueError:
            raise ValueError(f"{_quoted(value)} is not a number") from None
    return _as_java_prints(total)


def _distinct_count(values: _Values) -> bytes:
    return b"%d" % sum(1 for _ in groupby(values, itemgetter(0)))


def _histogram(values: _Values) -> bytes:
    """The number of distinct values, and statistics of how often each occurs.

    Those are the minimum, median, maximum, mean and standard deviation.
    """
    counted = (_with_count(value, times) for value, times in values)
    counts = Counter(sum(weight for _, weight in same) for _, same in groupby(counted, itemgetter(0)))
    ascending, distinct = sorted(counts), counts.total()
    ranks = zip(ascending, accumulate(counts[count] for count in ascending), strict=True)
    median = next(count for count, rank in ranks if rank > distinct // 2)
    mean, squares = sum(count * counts[count] for count in ascending) / distinct, 0.0
    for count in ascending:
        for _ in range(counts[count]):  # One at a time, to round as Hadoop does.
            squares += (count - mean) * (count - mean)
    whole = (b"%d" % number for number in (distinct, ascending[0], median, ascending[-1]))
    return b"\t".join([*whole, _as_java_prints(mean), _as_java_prints(math.sqrt(squares / distinct))])


def _with_count(value: bytes, times: int) -> tuple[bytes, int]:
    """`value<TAB>n` stands for n of that value."""
    before, tab, weight = value.rpartition(b"\t")
    return (before, times * _integer(weight)) if tab else (value, times)


def _integer(text: bytes) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError(f"{_quoted(text)} is not a whole number of up to 19 digits")
    return int(text)


def _as_java_prints(number: float) -> bytes:
    if not math.isfinite(number):
        return str(Decimal(number)).encode()
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    exact = Decimal(repr(number))
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    return f"{'-' if number < 0 else ''}{digits[0]}.{digits[1:] or 0}E{exact.adjusted()}".encode()


def _quoted(text: bytes) -> str:
    return repr(text[:100].decode(errors="backslashreplace"))


_FUNCTIONS: dict[str, Callable[[_Values], bytes]] = {
    "LongValueSum": _long_sum,
    "LongValueMax": partial(_long_extreme, max),
    "LongValueMin": partial(_long_extreme, min),
    "DoubleValueSum": _double_sum,
    "StringValueMax": partial(_string_extreme, max),
    "StringValueMin": partial(_string_extreme, min),
    "UniqValueCount": _distinct_count,
    "ValueHistogram": _histogram,
}
_BY_LOWER_CASE = {name.lower().encode(): function for name, function in _FUNCTIONS.items()}
