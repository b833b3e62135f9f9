"""Two habits of an NFS client, played on a local disk."""

import errno
import fcntl
import io
import os
import stat

import pytest

from asyncmr.storage import local, store_for
from asyncmr.storage.scratch import Scratch


@pytest.mark.parametrize("missing", ["out", "out/_SUCCESS"])
@pytest.mark.parametrize("look", ["stat", "get", "walk", "open"])
def test_a_lookup_that_failed_earlier_does_not_hide_a_file(look, missing, tmp_path, monkeypatch):
    store, path, missing = store_for("/"), f"{tmp_path}/out/_SUCCESS", f"{tmp_path}/{missing}"
    store.make_folder(f"{tmp_path}/out")
    store.put(path, b"done")
    file, remembered = store.stat(path), {missing}

    def through_the_cache(real):
        """A name stays missing until its folder is opened."""

        def call(name, *arguments, **keywords):
            if remembered and f"{getattr(name, 'path', name)}/".startswith(f"{missing}/"):
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", name)
            if real.__name__ in ("open", "listdir") and str(name) == os.path.dirname(missing):
                remembered.clear()
            return real(name, *arguments, **keywords)

        return call

    for name in ("stat", "open", "listdir"):
        monkeypatch.setattr(os, name, through_the_cache(getattr(os, name)))
    monkeypatch.setattr(io, "FileIO", through_the_cache(io.FileIO))
    monkeypatch.setattr(local, "_PinnedFile", through_the_cache(local._PinnedFile))
    match look:
        case "stat":
            assert store.stat(path) == file
        case "get":
            assert store.get(path) == b"done"
        case "walk":
            assert store.walk(f"{tmp_path}/out") == [file]
        case "open":
            with store.open(file) as stream:
                assert stream.read() == b"done"
    assert not remembered


def test_scratch_in_use_on_another_machine_is_kept(tmp_path, monkeypatch):
    flock, unseen = fcntl.flock, []

    def on_files_only(opened, operation):
        if stat.S_ISDIR(os.fstat(opened if isinstance(opened, int) else opened.fileno()).st_mode):
            unseen.append(opened)
        else:
            flock(opened, operation)

    monkeypatch.setattr(fcntl, "flock", on_files_only)
    live, dead = Scratch.fresh(str(tmp_path)), Scratch.fresh(str(tmp_path))
    dead.release()
    new = Scratch.fresh(str(tmp_path))
    assert unseen and set(map(str, tmp_path.iterdir())) == {live.path, new.path}
    live.delete()
    new.delete()
    assert not list(tmp_path.iterdir())
