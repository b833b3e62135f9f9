import os

import pytest

from asyncmr.errors import UsageError
from asyncmr.storage import store_for
from asyncmr.storage.listing import expand


def make(root, *names):
    store = store_for(root)
    for name in names:
        store.make_folder(f"{root}/{name}".rpartition("/")[0])
        store.put(f"{root}/{name}", b"x")


def found(root, source):
    return " ".join(file.path.removeprefix(f"{root}/") for file in expand(f"{root}/{source}"))


def test_files_folders_and_globs(root):
    make(root, "a.txt", "b.log", "d/c.txt", "d/e/f.txt", "d/_SUCCESS", "d/.crc", "_h/g.txt", "[ab].txt")
    expected = {
        "": "[ab].txt a.txt b.log d/c.txt d/e/f.txt",
        "d/": "d/c.txt d/e/f.txt",
        "d/_SUCCESS": "d/_SUCCESS",
        "_h": "_h/g.txt",
        "?.*": "a.txt b.log",
        "[ab].txt": "[ab].txt",
        "[ab].l*": "b.log",
        "*/*.txt": "d/c.txt",
        "*/e": "d/e/f.txt",
        "**/?.txt": "a.txt d/c.txt d/e/f.txt",
        "d/**": "d/c.txt d/e/f.txt",
        "**/**/f.txt": "d/e/f.txt",
        "_*/*": "_h/g.txt",
    }
    assert {source: found(root, source) for source in expected} == expected


@pytest.mark.parametrize("source", ["missing", "*.csv", "missing/*", "**/b"])
def test_no_match_is_an_error(root, source):
    make(root, "a.txt")
    with pytest.raises(UsageError, match=r"does not exist|No file matches"):
        found(root, source)


def test_an_empty_earlier_output_is_no_files(root):
    make(root, "out/_SUCCESS")
    assert found(root, "out") == found(root, "o*") == ""


@pytest.mark.parametrize("source", ["", "all/out", "all/*", "all/out/part-*"])
def test_an_unfinished_output_is_refused(root, source):
    make(root, "all/out/part-0", "all/out/_temporary/part-1")
    with pytest.raises(UsageError, match=r"all/out is the output.*--resume"):
        found(root, source)
    make(root, "all/out/_SUCCESS")
    assert found(root, source) == "all/out/part-0"


def test_empty_folders(tmp_path):
    assert expand(str(tmp_path)) == []
    (tmp_path / "_temporary").mkdir()
    with pytest.raises(UsageError, match="--resume"):
        expand(str(tmp_path))


@pytest.mark.parametrize("source", ["", "odd", "o*"])
def test_pipes_and_broken_links_are_named(tmp_path, source):
    os.mkfifo(tmp_path / "odd")
    with pytest.raises(UsageError, match="odd is a pipe"):
        found(tmp_path, source)
    (tmp_path / "odd").unlink()
    (tmp_path / "odd").symlink_to("nowhere")
    with pytest.raises(UsageError, match="odd is a link"):
        found(tmp_path, source)
