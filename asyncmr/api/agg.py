"""`mr.agg`: the aggregates that `aggregate(name=...)` takes.

A `value` is a function, a field's name, an index, or a list of names or indexes. Left out, it is the record.
As in SQL, a value that is None is passed over, and a group with no other value has the result None.
"""

from numbers import Real

from asyncmr.errors import UsageError
from asyncmr.plan.nodes.aggregates import Aggregate
from asyncmr.task.selectors import Selection

__all__ = ["count", "count_distinct", "max", "mean", "min", "quantile", "sum"]


def count() -> Aggregate:
    """The number of records."""
    return Aggregate.of("count", None)


def sum(value: Selection = None) -> Aggregate:
    """Exact for ints, decimals and durations. Floats are rounded once, as by `math.fsum`."""
    return Aggregate.of("sum", value)


def min(value: Selection = None) -> Aggregate:
    return Aggregate.of("min", value)


def max(value: Selection = None) -> Aggregate:
    return Aggregate.of("max", value)


def mean(value: Selection = None) -> Aggregate:
    return Aggregate.of("mean", value)


def count_distinct(value: Selection = None) -> Aggregate:
    """The number of values that differ as keys do, so 1 and 1.0 count once. It is 0 if all are None."""
    return Aggregate.of("count_distinct", value)


def quantile(value: Selection, q: float) -> Aggregate:
    """Exact, and interpolated as by `numpy.quantile`. With `q=0.5` it is the median."""
    given: object = q
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= q <= 1:
        raise UsageError(f"the q of quantile is a number from 0 to 1, such as 0.95, not {q!r:.100}")
    return Aggregate.of("quantile", value, float(q))
