"""Output is complete exactly when `_SUCCESS` exists."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
import xxhash

from asyncmr.cli import commit as commit_command
from asyncmr.errors import MachineError, UsageError
from asyncmr.output.commit import Claim, finish_commit
from asyncmr.output.receipt import read_receipt
from asyncmr.output.staging import StagedStream
from asyncmr.wire.attempts import BadRecord
from asyncmr.wire.tables import OutputFiles
from tests.output.steps import after_change

OLD = {"part-0": "old 0", "part-1": "old 1", "part-2": "old 2", "_extra/map-0/a": "old a"}
NEW = {"part-0": "NEW 0", "part-1": "NEW 1", "_extra/map-1/b": "NEW b"}
JOB = "0104-120000-0a1b2c"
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
        with StagedStream(str(out), job, f"{number}-part") as stream:
            stream.write(text.encode())
            staged.append(stream.finish(name, 1))
    return [OutputFiles("", tuple(staged), None)]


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
        claim, staged = begin(out, JOB, NEW, overwrite)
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
        claim = Claim(str(out), JOB)
        claim.retake()
        claim.commit(staged, {}, SKIPPED)
        assert contents(out) == NEW and is_clean(out)
        assert json.loads((out / "_skipped.jsonl").read_text())["position"] == "line 1"


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_smaller_job_over_a_commit_that_died_leaves_no_stale_file(overwrite, out):
    for _ in crashed_commits(out, overwrite):
        write(out, "third", {"part-0": "third"}, overwrite=True)
        assert sorted(path.name for path in out.rglob("*")) == ["_SUCCESS", "part-0"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_commit_that_fails_at_any_step_loses_nothing(overwrite, out):
    finished = 0
    for staged in crashed_commits(out, overwrite):
        has_plan = (out / "_temporary" / JOB / "_plan").exists()
        claim = Claim(str(out), JOB)
        claim.retake()
        claim.abort()
        if has_plan and (out / "_temporary").exists():
            assert commit_command.main([str(out)]) == 0
            assert read_receipt(str(out)).names == [
                *(file.name for file in staged[0].files),
                "_skipped.jsonl",
            ]
            assert contents(out) == NEW and is_clean(out)
            finished += 1
        else:
            assert contents(out) in (NEW, OLD if overwrite else {})
    assert finished > 5
    with pytest.raises(UsageError, match="no unfinished commit"):
        finish_commit(str(out))


def test_parts_may_lie_in_subfolders(out):
    write(out, "old", {"k=a/part-0": "a", "k=b/part-0": "b"})
    write(out, "new", {"k=a/part-1": "c"}, overwrite=True)
    assert [entry.name for entry in read_receipt(str(out)).files] == ["k=a/part-1"]
    assert sorted(path.name for path in out.rglob("*")) == ["_SUCCESS", "k=a", "part-1"]


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def put_in_the_way(path, kind):
    elsewhere = next(parent for parent in path.parents if parent.name == "out").with_name("elsewhere")
    (elsewhere / "map-0").mkdir(parents=True)
    (elsewhere / "map-0/a").write_text("precious")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    match kind:
        case "file":
            path.write_text("theirs")
        case "folder":
            path.mkdir()
        case "link":
            path.symlink_to(elsewhere)
        case "broken link":
            path.symlink_to("nowhere")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("_temporary", "link"),
        ("_temporary", "file"),
        ("_temporary/0", "folder"),
        ("_temporary/0/task_1/part-0", "file"),
        ("_temporary/drafts/notes.txt", "file"),
        ("_temporary/theirs", "link"),
        ("_temporary/_lock", "broken link"),
        ("part-1", "folder"),
        ("part-7", "folder"),
        ("part-7", "link"),
        ("part-7", "broken link"),
        ("_SUCCESS", "folder"),
        ("_skipped.jsonl", "folder"),
        ("_extra", "file"),
        ("_extra", "link"),
        ("_extra/map-0", "link"),
    ],
)
def test_what_would_be_harmed_or_stop_the_commit_is_refused_before_any_work(name, kind, out):
    write(out, "old", OLD)
    put_in_the_way(out / name, kind)
    before = everything(out.parent)
    with pytest.raises(UsageError, match="asyncmr did not write"):
        Claim(str(out), "new").take(overwrite=True)
    assert everything(out.parent) == before


@pytest.mark.parametrize(
    ("name", "kind"), [("part-1", "folder"), ("_extra/map-1", "file"), ("_extra/map-1", "link")]
)
def test_what_comes_in_the_way_during_the_job_stops_the_commit_before_it_changes_anything(name, kind, out):
    write(out, "old", {"part-0": "old"})
    claim, staged = begin(out, "new", NEW, overwrite=True)
    put_in_the_way(out / name, kind)
    before = everything(out.parent)
    with pytest.raises(UsageError, match=f"did not write {out}/{name} "):
        claim.commit(staged, {}, [])
    assert everything(out.parent) == before
    claim.abort()


def test_a_folder_that_cannot_be_emptied_is_refused_before_any_work(out, monkeypatch):
    write(out, "old", OLD)
    (out / "_extra/map-0").chmod(0o555)
    if os.geteuid() == 0:  # Root may write anywhere.
        monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(UsageError, match=r"cannot write in .*map-0"):
        begin(out, "new", NEW, overwrite=True)
    assert contents(out) == OLD and is_clean(out)
    (out / "_extra/map-0").chmod(0o755)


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
    (out / "_temporary/new" / staged[0].files[1].staged).write_text("")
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
    (out / "_SUCCESS").write_text('{"format_version": 3, "files": {}}')
    with pytest.raises(UsageError, match="upgrade asyncmr"):
        read_receipt(str(out))


def test_a_receipt_cannot_have_files_outside_its_folder_deleted(out):
    write(out, "old", {"part-0": "old"})
    (precious := out.parent / "precious").touch()
    (out / "_SUCCESS").write_text((out / "_SUCCESS").read_text().replace("part-0", "../precious"))
    with pytest.raises(UsageError, match="did not write"):
        write(out, "new", NEW, overwrite=True)
    assert precious.exists()
