import os

import pytest

import asyncmr as mr
from asyncmr.cli import main
from asyncmr.storage import store_for
from tests.s3_server import s3_server


def words(line):
    with open(f"{mr.current_task().folder}/note", "w") as note:
        note.write(line)
    return [(word, 1) for word in line.split()]


@pytest.fixture(params=["local", "s3"])
def output(request, tmp_path, monkeypatch):
    def write(folder):
        (tmp_path / "in").write_text(" ".join(f"w{number}" for number in range(100)))
        mr.run(mr.Job(map=words, reduce=mr.sum), tmp_path / "in", folder, sequential=True, reducers=4)
        return folder

    if request.param == "local":
        yield write(str(tmp_path / "out"))
        return
    with s3_server() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield write(f"{server.url}/out")


def test_names_each_missing_changed_and_stray_file(output, capsys):
    store = store_for(output)
    store.put(f"{output}/.hidden", b"no job reads this")
    assert main(["verify", output]) == 0
    assert "is intact: 4 parts, 100 records" in capsys.readouterr().out

    store.delete([f"{output}/part-00000.tsv"])
    store.put(f"{output}/part-00001.tsv", store.get(f"{output}/part-00001.tsv").replace(b"\t1", b"\t2", 1))
    store.put(f"{output}/part-00002.tsv", store.get(f"{output}/part-00002.tsv")[:-1])
    store.put(f"{output}/_extra/map-00000/note", b"")
    store.put(f"{output}/part-00004.tsv", b"w0\t1\n")
    assert main(["verify", output]) == 1
    assert [line.partition(":")[0].split() for line in capsys.readouterr().out.splitlines()[:-1]] == [
        ["missing", "part-00000.tsv"],
        ["changed", "part-00001.tsv"],
        ["changed", "part-00002.tsv"],
        ["changed", "_extra/map-00000/note"],
        ["stray", "part-00004.tsv"],
    ]


@pytest.mark.parametrize(
    ("names", "code", "message"),
    [
        ([], 2, "there is no output"),
        (["part-00000"], 1, "has no _SUCCESS"),
        (["part-00000", "_SUCCESS"], 1, "is not a receipt"),
        (["_temporary/job/part"], 1, "half-written"),
    ],
)
def test_an_output_without_a_receipt(tmp_path, capsys, names, code, message):
    for name in names:
        os.makedirs((tmp_path / "out" / name).parent, exist_ok=True)
        (tmp_path / "out" / name).touch()
    assert main(["verify", str(tmp_path / "out")]) == code
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("output", ["local"], indirect=True)
def test_a_name_cannot_drive_the_terminal(output, capsys):
    store_for(output).put(f"{output}/a\x1b[2J", b"")
    assert main(["verify", output]) == 1
    assert "stray    a\\x1b[2J" in capsys.readouterr().out
