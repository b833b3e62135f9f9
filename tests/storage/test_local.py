import os
import subprocess
import sys

import pytest

from asyncmr.errors import InputError, UsageError
from asyncmr.storage import absolute, store_for

store = store_for("/")


def test_paths_have_one_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/someone")
    assert absolute("a/../b/") == absolute(tmp_path / "b") == f"{tmp_path}/b"
    assert absolute("~/x") == "/home/someone/x"
    assert absolute("S3://bucket/a/") == "s3://bucket/a"


@pytest.mark.parametrize("path", ["", "hdfs://a/b", "s3://", "s3://b/a//c", "s3://key:hunter2@bucket/a"])
def test_bad_paths_are_refused(path):
    with pytest.raises(UsageError) as caught:
        absolute(path)
    assert "hunter2" not in str(caught.value)


def test_create_does_not_bring_back_a_deleted_folder(tmp_path):
    with pytest.raises(FileNotFoundError), store.create(f"{tmp_path}/gone/f"):
        pass


def test_a_file_changed_in_place_while_it_is_read_is_an_error(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(bytes(100_000))
    os.utime(path, (1, 1))
    with store.open(store.stat(str(path))) as stream:
        stream.read(10)
        with path.open("r+b") as writer:
            writer.write(b"x")
        with pytest.raises(InputError, match="changed"):
            stream.read(50_000)


def test_links_are_followed_but_not_in_circles(tmp_path):
    for name, other in ("ab", "ba"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").touch()
        (tmp_path / name / "link").symlink_to(tmp_path / other)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert [file.path for file in store.walk(f"{tmp_path}/a")] == [f"{tmp_path}/a/f", f"{tmp_path}/a/link/f"]


def test_a_lock_ends_with_its_process(tmp_path):
    path = f"{tmp_path}/lock"
    code = f"from asyncmr.storage import *; lock = store_for('/').lock({path!r}, 'a'); input('held\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert store.lock(path, "b") is None
        holder.kill()
    store.lock(path, "b").release()
