"""MapReduce in plain Python, and the keys and values to try it on. Nothing here uses asyncmr's code."""

from datetime import UTC, date, datetime, timedelta, timezone

from hypothesis import strategies as st

AWKWARD = [
    *(None, True, False, 0, 1, -1, 0.0, -0.0, 1.0, 1.5, float("nan"), float("inf"), float("-inf"), 5e-324),
    *(2**53, 2**53 + 1, float(2**53), 2**63 - 1, 2**63, float(2**63), -(2**63), -(2**63) - 1),
    *(10**30, 10**30 + 1, 1e30, 10**400, -(10**400), -(10**400) + 1),
    *("", "a", "a\0", "a\0\0", "ab", "b", "é", "\uffff", "\U00010000", "\ud800", "x" * 8, "x" * 9, "x" * 300),
    *(b"", b"a", b"a\0", b"\xff", (), ((),), ("a",), ("a", 1), ("a", 1.0), ("a\0",), ("a", None), (None,)),
    *(date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)),
    datetime(2020, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))),
]
_texts = st.text("ab\0é", max_size=12)
_small = st.integers(-3, 3)
_scalars = st.one_of(
    st.sampled_from(AWKWARD), _small, st.integers(), st.floats(), _texts, st.binary(max_size=3)
)
any_key = st.recursive(_scalars, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)
any_value = st.recursive(
    _scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(_texts, inner, max_size=2)
    ),
    max_leaves=4,
)
_UNIFORM = [
    _texts,
    _small,
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.booleans(),
    st.binary(max_size=10),
    st.tuples(_texts, _small),
    st.tuples(st.floats(), st.tuples(st.binary(max_size=2), st.none())),
]
key_kinds = st.sampled_from([*_UNIFORM, any_key])
value_kinds = st.sampled_from([*_UNIFORM, any_value])


def runs_of(keys=key_kinds, values=value_kinds):
    """Pairs in stretches of one type each, as real jobs make them, so that every column type is met."""
    stretch = st.tuples(keys, values).flatmap(lambda kinds: st.lists(st.tuples(*kinds), max_size=25))
    return st.lists(stretch, max_size=4).map(lambda stretches: [pair for each in stretches for pair in each])


def rank(key):
    """Equal for keys of one group, and ordered as the documented rule for keys says."""
    if key is None:
        return (0,)
    if isinstance(key, int | float):
        return (1, 1) if key != key else (1, 0, key)
    if isinstance(key, datetime):
        return (6 if key.tzinfo else 5, key)
    if isinstance(key, tuple):
        return (7, tuple(map(rank, key)))
    return ({str: 2, bytes: 3, date: 4}[type(key)], key)


def grouped(pairs):
    """Each key as it first came, with its values in order, by ascending key."""
    groups = {}
    for key, value in pairs:
        groups.setdefault(rank(key), (key, []))[1].append(value)
    return [groups[each] for each in sorted(groups)]


def exactly(value):
    """Equal only for equal values of the same types, NaN included."""
    return ascii(value)
