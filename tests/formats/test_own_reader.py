"""The example in docs/formats.md, run as it is printed."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from asyncmr.errors import ContractError
from tests.formats.files import read, read_batches, splits


@pytest.fixture
def sqlite_rows():
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, names := {})
    return names["SqliteRows"]


def test_ranges_of_a_table_add_up_to_it(sqlite_rows, tmp_path):
    path = tmp_path / "shop #1.db"
    rows = [{"id": number * number - 9, "item": f"item {number}"} for number in range(300)]
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("CREATE TABLE orders (id INTEGER PRIMARY KEY, item); CREATE TABLE empty (id)")
        database.executemany("INSERT INTO orders VALUES (:id, :item)", rows)
    reader = sqlite_rows("orders")
    assert len(splits(reader, path, 1000)) > 10
    for size in (100, 1000, 10**9):
        assert read(reader, path, size) == rows
    assert read(sqlite_rows("empty"), path) == []
    with pytest.raises(ContractError, match="SqliteRows has no batches"):
        read_batches(reader, path)
