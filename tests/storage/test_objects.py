"""What only an object store can get wrong."""

import random
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from asyncmr.errors import InputError
from asyncmr.formats.csv import Csv
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.lines import Lines
from asyncmr.formats.parquet import Parquet
from asyncmr.storage import bucket, download, lease, objects, store_for
from asyncmr.storage.listing import expand
from tests.s3_server import environment


@pytest.fixture
def store(s3_folder):
    return store_for(s3_folder)


@pytest.mark.parametrize("form", [Csv(), Jsonl(compression="zstd"), Parquet()], ids=repr)
def test_formats_go_to_a_bucket_and_back(store, s3_folder, form):
    records = [{"n": str(number), "text": "two\nlines" * 9} for number in range(5000)]
    with store.create(f"{s3_folder}/part{form.extension}") as stream:
        form.write(iter(records), stream)
    (file,) = expand(s3_folder)
    assert [record for split in form.split(file, 100_000) for record in form.read(split)] == records


def test_a_split_is_fetched_in_few_requests_and_little_beyond_it(store, s3_folder, monkeypatch):
    store.put(f"{s3_folder}/f", (b"x" * 99 + b"\n") * 250_000)
    spans, fetch = [], download._RangeReader._fetch
    monkeypatch.setattr(
        download._RangeReader, "_fetch", lambda self, span: spans.append(span) or fetch(self, span)
    )
    split = Lines().split(store.stat(f"{s3_folder}/f"), 10_000_000)[1]
    assert sum(map(len, Lines().chunks(split))) == 100_000
    assert spans.pop(0) == (0, 65536)  # A file's first bytes tell whether it is compressed.
    assert len(spans) <= 4
    assert sum(end - start for start, end in spans) < 10_100_000


def test_an_object_replaced_in_the_middle_of_a_read_is_an_error(store, s3_folder):
    store.put(f"{s3_folder}/f", b"a" * 1_000_000)
    with store.open(store.stat(f"{s3_folder}/f")) as stream:
        stream.read(10)
        store.put(f"{s3_folder}/f", b"b" * 1_000_000)
        with pytest.raises(InputError, match="changed"):
            stream.read()


@pytest.mark.long
def test_a_listing_goes_past_its_first_page(store, s3_folder):
    paths = [f"{s3_folder}/{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(store.put, paths, [b""] * len(paths)))
    assert (
        [file.path for file in expand(s3_folder)] == [file.path for file in expand(f"{s3_folder}/*")] == paths
    )
    store.delete_tree(s3_folder)
    assert store.walk(s3_folder) == []


def test_an_object_too_large_to_copy_is_streamed(store, s3_folder, monkeypatch):
    monkeypatch.setattr(objects, "MAX_COPY_BYTES", 1000)
    data = random.Random(0).randbytes(100_000)
    store.put(f"{s3_folder}/a", data)
    store.move([(f"{s3_folder}/a", f"{s3_folder}/b")])
    assert (store.stat(f"{s3_folder}/a"), store.get(f"{s3_folder}/b")) == (None, data)


def test_of_rivals_for_a_lease_one_wins(store, s3_folder):
    with ThreadPoolExecutor(8) as threads:
        (winner,) = filter(None, threads.map(store.lock, [f"{s3_folder}/lock"] * 8, "abcdefgh"))
    winner.release()


def test_an_owner_that_comes_back_gets_its_lease_at_once(store, s3_folder):
    before, after = store.lock(f"{s3_folder}/lock", "a"), store.lock(f"{s3_folder}/lock", "a")
    before.release()
    assert after.is_held()
    after.release()


@pytest.mark.long
def test_a_lease_goes_stale_unless_it_is_refreshed(store, s3_folder, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 2)
    silent = store.lock(f"{s3_folder}/silent", "a")
    time.sleep(0.1)
    monkeypatch.setattr(lease, "REFRESH_SECONDS", 0.1)
    live = store.lock(f"{s3_folder}/live", "a")
    time.sleep(2.1)
    assert store.lock(f"{s3_folder}/live", "b") is None
    heir = store.lock(f"{s3_folder}/silent", "b")
    assert heir.is_held() and not silent.is_held()
    for lock in (silent, live, heir):
        lock.release()


@pytest.mark.parametrize("size_bytes", [1, 30_000_000])
def test_a_refusal_holds_no_credentials(s3_bucket, s3_folder, monkeypatch, size_bytes):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    store = objects.ObjectStore(s3_bucket.url)
    with (
        pytest.raises(OSError, match="SignatureDoesNotMatch") as caught,
        store.create(f"{s3_folder}/f") as stream,
    ):
        stream.write(bytes(size_bytes))
    shown = "".join(traceback.format_exception(caught.value))
    assert "a-wrong-secret" not in shown
    assert s3_bucket.env["AWS_ACCESS_KEY_ID"] not in shown


def test_a_store_out_of_reach_is_a_machine_error_not_bad_input(monkeypatch):
    monkeypatch.setattr(bucket, "RETRY_SECONDS", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name, value in environment(deaf.getsockname()[1]).items():
            monkeypatch.setenv(name, value)
        for form, name in ((Lines(), "f.gz"), (Lines(), "f.zst"), (Parquet(), "f")):
            (split,) = form.split(objects.File(f"s3://out-of-reach/{name}", 100, "etag"), 1000)
            with pytest.raises(OSError, match="s3://out-of-reach/f"):
                list(form.read(split))
