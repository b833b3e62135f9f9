"""Output is complete exactly when `_SUCCESS` exists."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
import xxhash

from asyncmr.errors import MachineError, UsageError
from asyncmr.output.commit import Claim
from asyncmr.output.receipt import read_receipt
from asyncmr.output.staging import StagedStream
from asyncmr.protocol.attempts import BadRecord
from tests.output.steps import after_change

OLD = {"part-0": "old 0", "part-1": "old 1", "part-2": "old 2", "_extra/map-0/a": "old a"}
NEW = {"part-0": "NEW 0", "part-1": "NEW 1", "_extra/map-1/b": "NEW b"}
SKIPPED = [BadRecord(0, "line 1", "x")]


class Crash(BaseException):
    pass


def crash():
    raise Crash


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def stage(out, job, files):
    staged = []
    for number, (name, text) in enumerate(files.items()):
        with StagedStream(str(out), job, f"{number}-file") as stream:
            stream.write(text.encode())
            staged.append(stream.finish(name, 1))
    return staged


def begin(out, job, files, overwrite=False):
    claim = Claim(str(out), job)
    claim.take(overwrite)
    return claim, stage(out, job, files)


def write(out, job, files, overwrite=False):
    claim, staged = begin(out, job, files, overwrite)
    claim.commit(staged, {}, [])


def contents(out):
    """Every file but asyncmr's own notes; and the receipt is true if there is one."""
    paths = {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}
    if receipt := read_receipt(str(out)):
        for entry in receipt.files + receipt.extra_files:
            assert entry.checksum == f"xxh3:{xxhash.xxh3_64_hexdigest(paths[entry.name].read_bytes())}"
    notes = ("_temporary", "_SUCCESS", "_skipped.jsonl")
    return {name: path.read_text() for name, path in paths.items() if not name.startswith(notes)}


def is_clean(out):
    return (out / "_SUCCESS").exists() and not (out / "_temporary").exists()


def crashed_commits(out, overwrite):
    """A commit that has died after its first change to the disk, then one after its second, and so on."""
    for step in count(1):
        shutil.rmtree(out, ignore_errors=True)
        if overwrite:
            write(out, "old", OLD)
        claim, staged = begin(out, "new", NEW, overwrite)
        with after_change(step, crash):
            try:
                claim.commit(staged, {}, SKIPPED)
                assert step > 10
                return
            except Crash:
                claim.release()
        if (out / "_SUCCESS").exists():
            assert contents(out) in (OLD, NEW)
        yield staged


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_commit_can_be_taken_up_after_each_step(overwrite, out):
    for staged in crashed_commits(out, overwrite):
        claim = Claim(str(out), "new")
        claim.retake()
        claim.commit(staged, {}, SKIPPED)
        assert contents(out) == NEW and is_clean(out)
        assert json.loads((out / "_skipped.jsonl").read_text())["position"] == "line 1"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_smaller_job_over_a_commit_that_died_leaves_no_stale_file(overwrite, out):
    for _ in crashed_commits(out, overwrite):
        write(out, "third", {"part-0": "third"}, overwrite=True)
        assert sorted(path.name for path in out.rglob("*")) == ["_SUCCESS", "part-0"]


def test_a_master_that_died_as_it_took_the_output_can_take_it_again(out):
    claim, _ = begin(out, "job", {})
    claim.release()
    write(out, "job", NEW)
    assert contents(out) == NEW


def test_one_job_at_a_time_holds_an_output(out):
    claim, staged = begin(out, "first", NEW)
    for overwrite in (False, True):
        with pytest.raises(UsageError, match="another job is writing"):
            begin(out, "second", OLD, overwrite)
    claim.commit(staged, {}, [])
    assert contents(out) == NEW


def test_an_existing_output_is_refused_and_untouched(out):
    write(out, "old", OLD)
    with pytest.raises(UsageError, match="--overwrite"):
        begin(out, "new", NEW)
    assert contents(out) == OLD and is_clean(out)


def test_overwriting_keeps_the_old_output_until_the_commit_and_after_an_abort(out):
    write(out, "old", OLD)
    claim, _ = begin(out, "new", NEW, overwrite=True)
    assert contents(out) == OLD
    claim.abort()
    assert contents(out) == OLD and is_clean(out)


def test_an_abort_leaves_no_folder_where_there_was_none(out):
    begin(out, "new", NEW)[0].abort()
    assert not out.exists()


def test_overwriting_deletes_only_what_asyncmr_wrote(out):
    write(out, "old", OLD)
    (out / "notes.txt").write_text("mine")
    write(out, "new", NEW, overwrite=True)
    assert contents(out) == NEW | {"notes.txt": "mine"}


@pytest.mark.parametrize("name", ["part-0", "_SUCCESS"])
def test_somebody_elses_output_is_not_overwritten(name, out):
    out.mkdir()
    (out / name).write_text("theirs")
    with pytest.raises(UsageError, match="asyncmr did not write"):
        begin(out, "new", NEW, overwrite=True)
    assert os.listdir(out) == [name]


def test_a_staged_file_that_is_cut_short_stops_the_commit_before_it_changes_anything(out):
    write(out, "old", OLD)
    claim, staged = begin(out, "new", NEW, overwrite=True)
    (out / "_temporary/new" / staged[1].staged).write_text("")
    with pytest.raises(MachineError, match="part-1 is missing"):
        claim.commit(staged, {}, [])
    claim.abort()
    assert contents(out) == OLD and is_clean(out)


def test_a_job_that_has_lost_its_lock_commits_nothing_and_leaves_the_new_holder_alone(out):
    first, staged = begin(out, "first", OLD)
    (out / "_temporary/_lock").unlink()
    second, theirs = begin(out, "second", NEW, overwrite=True)
    with pytest.raises(UsageError, match="taken over"):
        first.commit(staged, {}, [])
    first.abort()
    second.commit(theirs, {}, [])
    assert contents(out) == NEW and is_clean(out)


def test_an_output_deleted_while_the_master_was_down_is_not_taken_up(out):
    begin(out, "job", NEW)[0].release()
    shutil.rmtree(out)
    with pytest.raises(UsageError, match="deleted or taken over"):
        Claim(str(out), "job").retake()
    assert not out.exists()


def test_an_attempt_that_outlives_its_job_writes_nothing(out):
    write(out, "job", NEW)
    with pytest.raises(MachineError):
        stage(out, "job", OLD)
    assert contents(out) == NEW and is_clean(out)


def test_failing_to_clean_up_does_not_fail_a_complete_output(out, monkeypatch):
    def refuse(path):
        raise OSError(errno.EIO, "Input/output error")

    claim, staged = begin(out, "job", NEW)
    monkeypatch.setattr(shutil, "rmtree", refuse)
    claim.commit(staged, {}, [])
    assert read_receipt(str(out)).job == "job" and (out / "_temporary").exists()


def test_a_version_1_receipt_always_opens(out):
    out.mkdir()
    shutil.copy(Path(__file__).parent / "receipt-version-1.json", out / "_SUCCESS")
    (out / "part-00000.tsv").write_text("a\t1\n")
    (out / "_skipped.jsonl").touch()
    assert contents(out) == {"part-00000.tsv": "a\t1\n"}
    assert read_receipt(str(out)).counters["seconds"] == 0.5
    write(out, "new", NEW, overwrite=True)
    assert contents(out) == NEW and not (out / "_skipped.jsonl").exists()


def test_a_newer_receipt_is_refused_whatever_its_shape(out):
    out.mkdir()
    (out / "_SUCCESS").write_text('{"format_version": 2, "files": {}}')
    with pytest.raises(UsageError, match="upgrade asyncmr"):
        read_receipt(str(out))


def test_a_receipt_cannot_have_files_outside_its_folder_deleted(out):
    write(out, "old", {"part-0": "old"})
    (precious := out.parent / "precious").touch()
    (out / "_SUCCESS").write_text((out / "_SUCCESS").read_text().replace("part-0", "../precious"))
    with pytest.raises(UsageError, match="did not write"):
        write(out, "new", NEW, overwrite=True)
    assert precious.exists()
