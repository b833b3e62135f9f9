"""The names and the order of the columns that records get in a Parquet file."""

from collections import namedtuple

import pytest

from asyncmr.errors import ContractError
from asyncmr.formats.parquet import Parquet
from tests.formats.parquet_files import (
    LAYOUTS,
)


@LAYOUTS
def test_columns_come_in_the_order_in_which_they_first_appear(layout):
    rows = [{"b": 1}, {"a": 2, "b": 3}, {"c": 4, "a": 5}]
    assert list(layout(Parquet(), rows).to_pydict().items()) == [
        ("b", [1, 3, None]),
        ("a", [None, 2, 5]),
        ("c", [None, None, 4]),
    ]
    assert layout(Parquet(columns=["a", "z", "b", "c"]), rows).column_names == ["a", "z", "b", "c"]
    with pytest.raises(ContractError, match="'c' is not among the columns"):
        layout(Parquet(columns=["a", "b"]), rows)


@LAYOUTS
def test_tuples_get_names(layout):
    records = [("a", None), ("b", 1), ["c", 1.5]]
    assert layout(Parquet(), records).to_pydict() == {"key": ["a", "b", "c"], "value": [None, 1.0, 1.5]}
    assert layout(Parquet(columns=["w", "n"]), records).column_names == ["w", "n"]
    assert layout(Parquet(), [("a", (1, {"x": 2}))]).to_pylist() == [
        {"column1": "a", "column2": 1, "column3": {"x": 2}}
    ]
    assert layout(Parquet(), [namedtuple("Point", "x y")(1, 2)]).column_names == ["x", "y"]
    with pytest.raises(ContractError, match="3 values for the columns"):
        layout(Parquet(columns=["w", "n"]), [(1, 2), (1, 2, 3)])


@LAYOUTS
def test_a_records_names_do_not_depend_on_the_records_before_it(layout):
    named = [namedtuple("One", "a b")(1, 2), {}, namedtuple("Other", "b a")(3, 4)]
    assert layout(Parquet(), named).to_pydict() == {"a": [1, None, 4], "b": [2, None, 3]}
    names = layout(Parquet(), [("x", 1), ("y", 1, 2)]).column_names
    assert names == ["key", "value", "column1", "column2", "column3"]
