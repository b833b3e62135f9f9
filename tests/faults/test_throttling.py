"""A real S3 server that answers 503 while an output is replaced."""

import os
import time

import pytest

import asyncmr as mr
from asyncmr.cli.checking.output import verify_output
from asyncmr.errors import JobFailed
from asyncmr.master import runtime
from asyncmr.output.commit import finish_commit
from asyncmr.storage import bucket, lease, objects, store_for
from tests.faults.proxy import StoreProxy
from tests.s3_server import environment, s3_server


class Outage:
    """Refuses every request for `seconds`, from the first copy to a part's place."""

    def __init__(self):
        self.seconds, self.began, self.refused, self.staged = 0, None, 0, 0

    def __call__(self, request):
        self.staged += request.method == "PUT" and request.path.endswith("-part-0")
        if self.seconds and self.began is None and request.method == "PUT" and "/part-" in request.path:
            self.began = time.monotonic()
        if self.began is not None and time.monotonic() < self.began + self.seconds:
            self.refused += 1
            return 503
        return None


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def outage(s3, monkeypatch):
    with StoreProxy(Outage()) as proxy:
        proxy.target = s3.env["AWS_ENDPOINT_URL"]
        for name, value in environment(proxy.port).items():
            monkeypatch.setenv(name, value)
        objects.bucket_store.cache_clear()
        yield proxy.rule


@pytest.fixture
def out(s3):
    return f"{s3.url}/{os.urandom(4).hex()}"


async def write(text, out, tmp_path):
    (tmp_path / "in").write_text(text)
    job = mr.Job(map=lambda line: [(line, 1)], reduce=mr.sum)
    async with mr.Cluster.local(slots=1) as cluster:
        await cluster.run(job, tmp_path / "in", out, reducers=2, overwrite=True)


def lines(out):
    parts, faults = verify_output(out)
    assert not faults and len(store_for(out).walk(out)) == 3
    return sorted(line for part in parts for line in store_for(out).get(f"{out}/{part.name}").splitlines())


@pytest.mark.long
async def test_a_commit_waits_for_the_store(outage, out, tmp_path, monkeypatch):
    # The master does not try again, so the requests themselves have to last.
    monkeypatch.setattr(runtime, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(runtime, "_RETRY_PAUSES_SECONDS", ())
    await write("old\n", out, tmp_path)
    outage.seconds = 12
    await write("a\nb\n", out, tmp_path)
    assert outage.refused > 2 and outage.staged == 4
    assert lines(out) == [b"a\t1", b"b\t1"]


@pytest.mark.long
async def test_a_commit_that_gives_up_is_finished_without_its_tasks(outage, out, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "RETRY_SECONDS", 0)
    monkeypatch.setattr(runtime, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(runtime, "_RETRY_PAUSES_SECONDS", (0.0,))
    monkeypatch.setattr(lease, "STALE_SECONDS", 0)
    await write("old\n", out, tmp_path)
    outage.seconds = 1000
    with pytest.raises(JobFailed, match=f"503.*`asyncmr commit {out}`"):
        await write("a\nb\n", out, tmp_path)
    outage.seconds = 0
    finish_commit(out)
    assert outage.staged == 4
    assert lines(out) == [b"a\t1", b"b\t1"]
