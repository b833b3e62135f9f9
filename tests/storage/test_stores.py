"""What every store promises."""

import random

import pytest

from asyncmr.errors import InputError
from asyncmr.process import progress
from asyncmr.storage import is_served, local_paths_in, store_for
from tests.served.serving import serving


@pytest.fixture(params=["local", "s3", "served"])
def root(request, tmp_path):
    if request.param == "served":
        with serving(folders=[tmp_path]) as client, local_paths_in(client.store):
            yield str(tmp_path)
    else:
        yield str(tmp_path) if request.param == "local" else request.getfixturevalue("s3_folder")


@pytest.fixture
def store(root):
    return store_for(root)


def names(store, root):
    return [file.path.removeprefix(f"{root}/") for file in store.walk(root)]


@pytest.mark.parametrize("name", ["plain", "a b%20+#?[x]*é.txt"])
def test_a_file_is_put_listed_and_got(store, root, name):
    path = f"{root}/{name}"
    store.put(path, b"old")
    store.put(path, b"newer")
    file = store.stat(path)
    assert (file.path, file.size_bytes, store.get(path)) == (path, 5, b"newer")
    assert store.walk(root) == [file]
    assert store.entries(root).files == {name: file}


def test_what_is_missing(store, root):
    store.put(f"{root}/ab", b"")
    assert store.stat(f"{root}/a") is store.stat(root) is store.entries(f"{root}/a") is None
    assert store.walk(f"{root}/a") == []
    with pytest.raises(FileNotFoundError):
        store.get(f"{root}/a")


@pytest.mark.parametrize("size_bytes", [0, 1000, 19_000_000])
def test_a_stream_reads_back_from_any_offset(store, root, size_bytes):
    rng = random.Random(0)
    data = rng.randbytes(size_bytes)
    with store.create(f"{root}/f") as stream:
        stream.write(data[:7])
        stream.write(memoryview(data)[7:])
    before = progress.current.read_bytes
    with store.open(store.stat(f"{root}/f")) as stream:
        assert b"".join(iter(lambda: stream.read(300_000), b"")) == data
        readers = 2 if is_served(root) else 1  # The test's file server is in this process too.
        assert progress.current.read_bytes - before == readers * size_bytes
        for _ in range(8):
            start, count = rng.randint(0, size_bytes), rng.choice([1, 70_000, 5_000_000])
            stream.seek(start)
            assert stream.read(count) == data[start : start + count]
        assert stream.seek(0, 2) == size_bytes


@pytest.mark.parametrize("size_bytes", [10, 18_000_000])
def test_a_failed_stream_leaves_nothing(store, root, size_bytes):
    with pytest.raises(KeyError), store.create(f"{root}/f") as stream:
        stream.write(bytes(size_bytes))
        raise KeyError
    assert store.walk(root) == []


def test_a_replaced_file_is_an_error_that_names_it(store, root):
    store.put(f"{root}/f", b"first version")
    file = store.stat(f"{root}/f")
    store.put(f"{root}/f", b"second")
    with pytest.raises(InputError, match="/f changed"), store.open(file) as stream:
        stream.read()
    store.delete([file.path])
    with pytest.raises(FileNotFoundError), store.open(file) as stream:
        stream.read()


def test_moves_can_be_repeated(store, root):
    for name in ("a", "b"):
        store.put(f"{root}/{name}", name.encode())
    moves = [(f"{root}/{name}", f"{root}/out/{name}") for name in ("a", "b")]
    store.move(moves[:1])
    store.move(moves)
    store.move(moves)
    assert names(store, root) == ["out/a", "out/b"]
    assert store.get(f"{root}/out/b") == b"b"
    with pytest.raises(FileNotFoundError):
        store.move([(f"{root}/c", f"{root}/out/c")])


def test_deleting_touches_nothing_else(store, root):
    store.make_folder(f"{root}/out/deep")
    for name in ("out/deep/.a", "out/b", "out2", "c"):
        store.put(f"{root}/{name}", b"x")
    store.remove_if_empty(f"{root}/out")
    assert names(store, root) == ["c", "out/b", "out/deep/.a", "out2"]
    store.delete([f"{root}/missing", f"{root}/c"])
    store.delete([])
    store.delete_tree(f"{root}/out")
    store.delete_tree(f"{root}/out")
    assert names(store, root) == ["out2"]


def test_a_lock_has_one_holder_and_leaves_nothing(store, root):
    first = store.lock(f"{root}/lock", "a")
    assert first.is_held()
    assert store.lock(f"{root}/lock", "b") is None
    first.release()
    first.release()
    store.lock(f"{root}/lock", "b").release()
    assert store.walk(root) == []


def test_a_holder_whose_file_was_deleted_leaves_the_next_one_alone(store, root):
    first = store.lock(f"{root}/out/lock", "a")
    store.delete_tree(f"{root}/out")
    second = store.lock(f"{root}/out/lock", "b")
    assert not first.is_held()
    first.release()
    assert store.lock(f"{root}/out/lock", "c") is None
    second.release()
