"""What a run's credential reaches on the client's disk."""

import os
import socket
import threading
from contextlib import suppress

import pytest
from msgspec.structs import replace

from asyncmr.errors import InputError
from asyncmr.served.store import ServedStore
from asyncmr.storage import store_for
from asyncmr.wire.http.identity import Identity
from tests.fleet import wait_until
from tests.served.serving import serving

DISK = store_for("/")


@pytest.fixture
def client(tmp_path):
    for name in ("in/a", "in/unlisted", "private/key", "out2/key", "out/old"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "out/folder-link").symlink_to("../private")
    (tmp_path / "out/file-link").symlink_to("../private/key")
    with serving([tmp_path / "in/a"], [tmp_path / "out"], tmp_path / "one.csv") as served:
        yield served


def read(store, file):
    with store.open(file) as stream:
        return stream.read()


def create(store, path):
    with store.create(path) as stream:
        stream.write(bytes(600_000))


def changes(store, path, out):
    return [
        lambda: create(store, path),
        lambda: store.put(path, b"x"),
        lambda: store.sync([path]),
        lambda: store.touch(path),
        lambda: store.delete([path]),
        lambda: store.delete_tree(path),
        lambda: store.make_folder(path),
        lambda: store.remove_if_empty(path),
        lambda: store.move([(path, f"{out}/taken")]),
        lambda: store.move([(f"{out}/old", path)]),
        lambda: store.lock(path, "job"),
    ]


def looks(store):
    return [store.stat, store.exists, store.is_writable, store.entries, store.walk, store.get]


def assert_refused(calls, *arguments):
    for call in calls:
        with pytest.raises(PermissionError, match="the client does not serve"):
            call(*arguments)


@pytest.mark.parametrize(
    "name",
    [
        *("private/key", "private", "in/unlisted", "in", "out2/key", "", "one.csv/../private/key"),
        *("out/../private/key", "out/..", "out/./../private/key", "out//../private", "out/\0"),
        *("out/folder-link/key", "out/folder-link/new", "out/folder-link/../private/key"),
    ],
)
def test_nothing_else_is_reached(client, tmp_path, name):
    store, path, before = client.store, f"{tmp_path}/{name}", DISK.walk(str(tmp_path))
    assert_refused(changes(store, path, tmp_path / "out"))
    assert_refused(looks(store), path)
    version = DISK.stat(f"{tmp_path}/private/key").version
    assert_refused([store.get_range], path, 0, 5, version)
    assert store.folders_among([path]) == set()
    assert DISK.walk(str(tmp_path)) == before


def test_an_input_is_only_read_and_only_as_it_was_listed(client, tmp_path):
    (file,) = client.inputs
    assert read(client.store, file) == b"in/a"
    assert_refused(changes(client.store, file.path, tmp_path / "out"))
    os.utime(tmp_path / "private/key", (1, 1))
    (tmp_path / "in/a").unlink()
    (tmp_path / "in/a").symlink_to("../private/key")
    with pytest.raises(InputError, match="in/a changed"):
        read(client.store, file)
    assert_refused([read], client.store, DISK.stat(file.path))


def test_links_in_the_output_are_replaced_and_never_followed_out(client, tmp_path):
    store, out = client.store, tmp_path / "out"
    assert [file.path for file in store.walk(str(out))] == [f"{out}/old"]
    assert store.entries(str(out)).others == {"file-link", "folder-link"}
    for link in (f"{out}/file-link", f"{out}/folder-link"):
        assert_refused(looks(store), link)
        assert_refused([store.lock], link, "job")
        with pytest.raises(PermissionError, match="cannot be moved"):
            store.move([(link, f"{out}/moved")])
    os.link(tmp_path / "private/key", out / "hard-link")
    create(store, f"{out}/file-link")
    create(store, f"{out}/hard-link")
    store.delete_tree(str(out))
    assert (tmp_path / "private/key").read_text() == "private/key"


def test_a_single_file_is_only_moved_into_place(client, tmp_path):
    store, path = client.store, f"{tmp_path}/one.csv"
    os.symlink("private/key", path)
    assert_refused([read], store, store.stat(path))
    assert_refused([store.delete_tree, store.make_folder], path)
    store.move([(f"{tmp_path}/out/old", path)])
    assert (read(store, store.stat(path)), DISK.get(f"{tmp_path}/private/key")) == (
        b"out/old",
        b"private/key",
    )


@pytest.mark.parametrize("has_succeeded", [True, False])
def test_an_ended_job_writes_nothing_and_holds_no_lock(client, tmp_path, has_succeeded):
    store, out = client.store, tmp_path / "out"
    assert store.lock(f"{out}/lock", "job").is_held() and not DISK.lock(f"{out}/lock", "other")
    assert store.lock(f"{out}/lock", "job").is_held()  # As after the master's restart.
    client.files.revoke("job", has_succeeded)
    assert not (out / "lock").exists()
    assert_refused(changes(store, f"{out}/old", out))
    if has_succeeded:
        assert store.get(f"{out}/old") == b"out/old"
    else:
        assert_refused([store.get], f"{out}/old")


def test_an_upload_that_has_begun_ends_with_its_job(client, tmp_path):
    path = tmp_path / "out/late"
    with pytest.raises(PermissionError), client.store.create(str(path)) as stream:
        stream.write(bytes(2**20))
        wait_until(path.exists)
        client.files.revoke("job", True)
        stream.write(b"more")
    assert not path.exists()


def test_both_ends_must_know_each_other(client, tmp_path):
    path = f"{tmp_path}/out/old"
    for secret in ("", "0" * len(client.served.secret), client.served.secret + "0"):
        with pytest.raises(OSError, match="lost the connection"):
            ServedStore(replace(client.served, secret=secret)).get(path)
    with pytest.raises(OSError, match=r"cannot reach the client's files .*something else answers there"):
        ServedStore(replace(client.served, certificate=Identity.random().certificate)).get(path)
    assert client.served.secret not in repr(client.served)


def test_a_name_need_not_be_utf_8(client, tmp_path):
    path = f"{tmp_path}/out/caf\udce9"
    client.store.put(path, b"x")
    assert read(client.store, client.store.entries(f"{tmp_path}/out").files["caf\udce9"]) == b"x"


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_the_file_of_a_writer_that_dies_is_deleted(client, tmp_path):
    if (child := os.fork()) == 0:
        try:
            with ServedStore(client.served).create(f"{tmp_path}/out/half") as stream:
                stream.write(bytes(2**20))
                wait_until((tmp_path / "out/half").exists)
                os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    wait_until(lambda: not (tmp_path / "out/half").exists())


def test_a_tunnel_carries_it_and_a_broken_connection_is_made_anew(client, tmp_path, monkeypatch):
    asked, ends = [], []

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)

    def relay():
        for _ in range(2):
            near = proxy.accept()[0]
            asked.append(near.recv(4096).split()[:2])
            far = socket.create_connection(client.served.address.split(":"))
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            ends.append(near)
            for pair in ((near, far), (far, near)):
                threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=relay, daemon=True).start()
        monkeypatch.setenv("ASYNCMR_FILES_TUNNEL", f"127.0.0.1:{proxy.getsockname()[1]}")
        store = ServedStore(replace(client.served, address="laptop.invalid:7"))
        assert [store.get(f"{tmp_path}/out/old") for _ in range(3)] == [b"out/old"] * 3
        assert asked == [[b"CONNECT", b"laptop.invalid:7"]]
        ends[0].shutdown(socket.SHUT_WR)
        assert store.get(f"{tmp_path}/out/old") == b"out/old" and len(asked) == 2
