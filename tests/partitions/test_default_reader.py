"""The reader for an input that was given none."""

import json
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.plan.default_reader import default_reader
from tests.partitions.tables import read, save
from tests.user import write

pytestmark = pytest.mark.usefixtures("here")

ROWS = [{"id": "=1+1", "note": " a;b,c ", "day": 1}, {"id": "é", "note": "", "day": 2}]


def edit_receipt(output, **changes):
    path = Path(output, "_SUCCESS")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("names", "reader"),
    [
        (["a.csv", "b.CSV", "sub/c.csv.gz", "_notes.txt"], mr.csv()),
        (["a.tsv.zst"], mr.tsv()),
        (["day=1/a.jsonl", "day=2/a.jsonl.bz2"], mr.jsonl()),
        (["a.snappy.parquet", "b.parquet.gzip"], mr.parquet()),
        (["a.txt", "b.log.gz", "csv", "x.csv/data", "c.gz"], mr.lines()),
    ],
)
def test_files_are_known_by_their_extensions(names, reader):
    write({f"in/{name}": "" for name in names})
    assert default_reader("in") == default_reader("in/**") == default_reader(Path("in", names[0])) == reader


def test_an_empty_folder_is_lines():
    Path("in").mkdir()
    assert default_reader("in") == mr.lines()


@pytest.mark.parametrize("sources", [["in"], ["in/*"], ["in/a.csv", "in/b.txt"]])
def test_mixed_kinds_are_refused_with_a_file_of_each(sources):
    write({"in/a.csv": "", "in/b.txt": ""})
    with pytest.raises(mr.UsageError, match=r"a\.csv needs mr\.csv\(\), but .*b\.txt needs mr\.lines\(\)"):
        default_reader(*sources)


@pytest.mark.parametrize(
    ("writer", "records"),
    [
        (mr.csv(delimiter="~", quote="'", encoding="utf-16", compression="gzip", partition_by=["day"]), ROWS),
        (mr.csv(header=False, columns=["a", "b"]), [{"a": "1", "b": " 2"}]),
        (mr.jsonl(compression="zstd", max_file_bytes=10), ROWS),
        (mr.parquet(partition_by=["day"]), ROWS),
        (mr.tsv(escapes=False), [("a\\n", "b")]),
        (mr.lines(encoding="cp1252"), ["é"]),
        (mr.fixed(2), [b"\0\n", b"ab"]),
    ],
    ids=repr,
)
def test_an_output_is_read_as_it_was_written(writer, records):
    result = save(records, "out", writer)
    assert read("out", default_reader("out")) == records
    assert default_reader(*result.files) == default_reader("out")
    assert default_reader(result) == result.reader


def test_outputs_share_a_reader_unless_their_options_for_reading_differ():
    save(ROWS, "a", mr.csv())
    save(ROWS, "b", mr.csv(compression="gzip"))
    save(ROWS, "c", mr.csv(delimiter=";"))
    assert [row["id"] for row in read(["a", "b"], default_reader("a", "b"))] == ["=1+1", "é"] * 2
    with pytest.raises(
        mr.UsageError, match=r"delimiter=','.*, but .*/c/part-00000\.csv needs .*delimiter=';'"
    ):
        default_reader("a", "c")


def test_a_receipt_of_the_first_release_falls_back_on_the_extension():
    write({"out/part-00000.tsv": "a\t1\n"})
    Path("out/_SUCCESS").write_bytes(
        (Path(__file__).parents[1] / "output/receipt-version-1.json").read_bytes()
    )
    assert read("out", default_reader("out")) == [("a", "1")]


def test_only_a_result_is_unpickled():
    result = save([("a", 1)], "out", mr.pairs())
    assert default_reader(result) == mr.pairs()
    write({"loose.pairs": ""})
    save(["a"], "text", mr.lines())
    edit_receipt("text", reader={"format": "pairs"})
    for source in ("out", "loose.pairs", "text"):
        with pytest.raises(mr.UsageError, match=r"pass mr\.pairs\(\)"):
            default_reader(source)


def test_a_reader_that_a_receipt_cannot_rebuild_is_asked_for():
    class Shouted(mr.lines):
        pass

    save(["a"], "out", Shouted())
    with pytest.raises(mr.UsageError, match="Shouted, which is not built in"):
        default_reader("out")
    edit_receipt("out", reader={"format": "lines", "newer_option": 1})
    with pytest.raises(mr.UsageError, match=r"mr\.lines\(newer_option=1\).*upgrade"):
        default_reader("out")
