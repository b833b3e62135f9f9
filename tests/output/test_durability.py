"""A task's files count only once they are on the disk."""

import errno
import os
import threading
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.storage.local import LocalStore


def noting(line):
    if line == "bad":
        raise ValueError(line)
    yield line, 1


JOB = mr.Job(map=noting, reduce=mr.sum)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").write_text("a\nb\nc\n")
    return tmp_path / "in"


@pytest.mark.parametrize("engine", [mr.Cluster.local, mr.Cluster.sequential])
async def test_every_file_of_an_output_was_synced(engine, source, tmp_path, monkeypatch):
    source.write_text("a\nbad\nc\n")
    synced, fsync = set(), os.fsync

    def recording(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", recording)
    async with engine() as cluster:
        await cluster.run(JOB, source, tmp_path / "out", reducers=2, skip_bad_records=1)
    files = {path.name: path.stat().st_ino for path in (tmp_path / "out").iterdir()}
    assert sorted(files) == ["_SUCCESS", "_skipped.jsonl", "part-00000.tsv", "part-00001.tsv"]
    assert set(files.values()) <= synced


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["fails", "hangs"])
async def test_a_task_whose_file_does_not_reach_the_disk_runs_again(trouble, source, tmp_path, monkeypatch):
    staged, retried, sync = [], threading.Event(), LocalStore.sync

    def unreliable(store, paths):
        staged.extend(paths)
        if len(staged) == 1:
            if trouble == "hangs":
                retried.wait(60)
            raise OSError(errno.EIO, "Input/output error")
        retried.set()
        sync(store, paths)

    monkeypatch.setattr(LocalStore, "sync", unreliable)
    async with mr.Cluster.local(slots=1) as cluster:
        result = await cluster.run(JOB, source, tmp_path / "out", reducers=1, task_timeout=2)
    assert len(set(staged)) == len(staged) >= 2
    assert Path(result.files[0]).read_text() == "a\t1\nb\t1\nc\t1\n"
