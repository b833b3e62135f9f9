"""What a `map_batches` function of a dataset gets, and what it may return."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import asyncmr as mr
from tests.datasets.running import computed, from_files

ROWS = [{"n": n, "name": f"r{n}", "score": n / 2} for n in range(50)]


def length(batch):
    return len(batch["n"]) if isinstance(batch, dict) else len(batch)


@pytest.mark.parametrize("format", ["arrow", "numpy", "list"])
@pytest.mark.parametrize("optimises", [True, False])
def test_batches_have_their_size_and_give_back_their_records(tmp_path, format, optimises):
    rows = from_files(tmp_path / "in", ROWS)
    got = computed(
        {
            "same": rows.map_batches(lambda batch: batch, 7, format),
            "sizes": rows.map_batches(lambda batch: [length(batch)], 7, format),
            "unsized": rows.map_batches(lambda batch: batch, format=format),
        },
        optimises,
        maps=1,
    )
    assert repr(got["same"]) == repr(got["unsized"]) == repr(ROWS)
    assert got["sizes"] == [7] * 7 + [1]


def test_a_table_reader_gives_its_own_types_in_batches_that_span_files(tmp_path):
    (tmp_path / "in").mkdir()
    for file in range(3):
        numbers = pa.array(range(10 * file, 10 * file + 10), pa.int16())
        pq.write_table(pa.table({"n": numbers}), tmp_path / f"in/{file}.parquet", row_group_size=4)
    seen = mr.read(tmp_path / "in", mr.parquet()).map_batches(
        lambda batch: [(str(batch.schema.types[0]), batch["n"].to_pylist())], size=12
    )
    assert computed(seen, maps=1) == [("int16", list(range(n, min(n + 12, 30)))) for n in (0, 12, 24)]


def test_files_with_different_fields_share_a_batch(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n')
    (tmp_path / "b.jsonl").write_text('{"a": 2, "b": "x"}\n')
    rows = mr.read(tmp_path, mr.jsonl()).map_batches(lambda batch: batch, size=2)
    assert computed(rows, maps=1) == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]


def test_embeddings_go_out_and_in_as_two_dimensions(tmp_path):
    def embed(batch):
        return {"n": batch["n"], "vector": np.outer(batch["n"], [1, 2, 3]).astype(np.float32)}

    def doubled(batch):
        assert batch["vector"].shape == (len(batch["n"]), 3)
        batch["vector"] *= 2
        return batch["vector"]

    embedded = from_files(tmp_path / "in", ROWS).map_batches(embed, 8, "numpy")
    vectors = computed(embedded.map(dict).map_batches(doubled, 5, "numpy"), maps=2)
    assert {(type(each), each.dtype.name) for each in vectors} == {(np.ndarray, "float32")}
    assert np.array_equal(vectors, np.outer(range(50), [2, 4, 6]))


def test_numpy_gets_objects_for_what_it_cannot_hold(tmp_path):
    rows = [{"big": 2**60 + 1, "ragged": [1], "even": [1, 2]}, {"big": None, "ragged": [], "even": [3, 4]}]
    seen = from_files(tmp_path / "in", rows).map_batches(
        lambda batch: [(name, each.dtype.name, each.tolist()) for name, each in batch.items()], 2, "numpy"
    )
    assert computed(seen, maps=1) == [
        ("big", "object", [2**60 + 1, None]),
        ("ragged", "object", [[1], []]),
        ("even", "int64", [[1, 2], [3, 4]]),
    ]


def test_what_may_be_returned(tmp_path):
    numbers = from_files(tmp_path / "in", [1, 2])
    returns = {
        "table": lambda batch: pa.table({"n": batch}),
        "frame": lambda batch: pd.DataFrame({"n": batch}),
        "columns": lambda batch: {"n": list(batch)},
        "generator": lambda batch: ({"n": n} for n in batch),
        "tuples": lambda batch: (np.array(batch), ["a", "b"]),
        "nothing": lambda batch: None,
    }
    got = computed({name: numbers.map_batches(each, 2, "list") for name, each in returns.items()}, maps=1)
    assert got == {name: [{"n": 1}, {"n": 2}] for name in returns} | {
        "tuples": [(1, "a"), (2, "b")],
        "nothing": [],
    }


def test_a_batch_holds_each_record_as_it_was_given(tmp_path):
    def reusing(count):
        record = {"seen": []}
        for n in range(count):
            record["seen"].append(n)
            yield record

    batches = from_files(tmp_path / "in", [3]).flat_map(reusing).map_batches(list, 3, "list")
    assert computed(batches) == [{"seen": [0]}, {"seen": [0, 1]}, {"seen": [0, 1, 2]}]


def test_a_class_is_built_once_a_slot(tmp_path):
    class Model:
        def __init__(self, log):
            with open(log, "a") as file:
                file.write("built\n")

        def __call__(self, batch):
            return [len(batch)]

    sizes = from_files(tmp_path / "in", ROWS).map_batches(partial(Model, tmp_path / "log"), 4)
    assert sum(computed(sizes, maps=4)) == 50
    assert (tmp_path / "log").read_text() == "built\n"


@pytest.mark.parametrize(
    ("records", "function", "message"),
    [
        ([1, "a"], lambda batch: batch, 'give format="list"'),
        ([1, 2], lambda batch: 3, "it returned the int 3 in place of many records"),
        ([1, 2], lambda batch: batch[0], "in place of many records"),
        ([1, 2], lambda batch: {"a": batch, "b": [1]}, "different lengths: 'a' has 2, 'b' has 1"),
    ],
)
def test_a_batch_or_a_result_of_the_wrong_shape_is_explained(tmp_path, records, function, message):
    with pytest.raises(mr.JobFailed, match=message) as failure:
        computed(from_files(tmp_path / "in", records).map_batches(function, 2), maps=1)
    assert "map_batches(<lambda>) at test_map_batches.py" in str(failure.value)


def test_a_size_may_be_a_numpy_integer():
    assert computed(mr.items("abc").repartition(1).map_batches(lambda b: [b], np.int64(2), "list")) == [
        ["a", "b"],
        ["c"],
    ]


def test_a_record_of_another_type_does_not_end_a_batch(tmp_path):
    (tmp_path / "in.txt").write_text("\na\nb\n\n")
    rows = mr.read(tmp_path / "in.txt").map(lambda line: {"name": line or None})
    upper = rows.map_batches(lambda batch: [pc.utf8_upper(batch["name"]).to_pylist()])
    assert computed(upper, maps=1) == [[None, "A", "B", None]]


def test_records_with_no_fields_are_not_lost_in_a_batch():
    empty = mr.items([{}, {}])
    with pytest.raises(mr.JobFailed, match="the records have no fields"):
        computed(empty.map_batches(lambda batch: batch, format="numpy"))
    assert computed(empty.map_batches(lambda batch: batch, format="list")) == [{}, {}]
