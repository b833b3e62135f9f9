"""Several outputs of one job, `OUT/kept` and `OUT/rejected`, under one commit."""

import json
import os
from itertools import count
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.cli.checking.output import verify_output
from asyncmr.output.commit import Claim, finish_commit
from asyncmr.output.commit_plan import table_so_far
from asyncmr.output.group import Group
from asyncmr.output.named import check_output_names
from asyncmr.output.receipt import read_receipt
from asyncmr.output.refusals import InterruptedCommit, OutputBusy, OutputExists
from asyncmr.output.staging import StagedStream
from asyncmr.plan.default_reader import default_reader, describe_reader
from asyncmr.plan.partitions import Outputs, find_input
from asyncmr.plan.result import CounterTotals
from asyncmr.storage import store_for
from asyncmr.storage.listing import Listing
from asyncmr.wire.attempts import BadRecord, TableSchema
from asyncmr.wire.tables import OutputFiles
from tests.output.crashes import crashing_commit
from tests.partitions.tables import read

# Each output's files, and the one line that each holds.
OLD = {"kept": {"part-00000": "old 0", "part-00001": "old 1"}, "gone": {"part-00000": "old 2"}}
NEW = {
    "kept": {"part-00000": "new 0"},
    "rejected": {"part-00000": "new 1"},
    "empty": {},
    "": {"_extra/map-00000/log": "side", "_extra/map-00000/_SUCCESS": "no receipt"},
}
SINGLE = {"": {"part-00000": "single"}}
OLD_DAYS = {"t": {"day=1/part-00000": "old 1", "day=2/part-00000": "old 2"}, "log": OLD["kept"]}
NEW_DAYS = {"t": {"day=2/part-00001": "new 2", "day=3/part-00001": "new 3"}, "log": NEW["kept"]}
MERGED_DAYS = NEW_DAYS | {"t": NEW_DAYS["t"] | {"day=1/part-00000": "old 1"}}
SKIPPED = [BadRecord(0, "line 1", "x")]
EVERY_STORE = pytest.mark.parametrize(
    "root", ["local", pytest.param("s3", marks=pytest.mark.long)], indirect=True
)


@pytest.fixture
def out(tmp_path):
    return str(tmp_path / "out")


def claim_on(out, job, outputs, keep=False):
    names = [name for name in outputs if name] or [""]
    return Claim(out, job, keep, dict.fromkeys(names, describe_reader(mr.lines())))


def begin(out, job, outputs, overwrite=True, keep=False):
    claim, numbers, staged = claim_on(out, job, outputs, keep), count(), []
    claim.take(overwrite)
    for output, files in outputs.items():
        finished = []
        for name, text in files.items():
            with StagedStream(out, job, f"{next(numbers)}-part") as stream:
                stream.write(text.encode())
                finished.append(stream.finish(name, 1))
        table = TableSchema((), (("day", "int"),)) if any("=" in name for name in files) else None
        staged.append(OutputFiles(output, tuple(finished), table))
    return claim, staged


def write(out, job, outputs, skipped=(), **options):
    claim, staged = begin(out, job, outputs, **options)
    try:
        claim.commit(staged, {}, skipped)
    finally:
        claim.abort()
    return mr.Result(out, CounterTotals(), job, None, readers={name: mr.lines() for name in outputs if name})


def snapshot(out):
    store = store_for(out)
    return {file.path[len(out) + 1 :]: store.get(file.path).decode() for file in store.walk(out)}


def data_files(out):
    return {
        name: text for name, text in snapshot(out).items() if not is_note(name) and name != "_skipped.jsonl"
    }


def is_note(name):
    return "_temporary" in name or (name.endswith("_SUCCESS") and not name.startswith("_extra"))


def flat(outputs):
    return {os.path.join(name, file): text for name, files in outputs.items() for file, text in files.items()}


def assert_holds(out, outputs):
    assert data_files(out) == flat(outputs)
    assert set(filter(is_note, snapshot(out))) == {os.path.join(name, "_SUCCESS") for name in ["", *outputs]}
    assert set(read_receipt(out).output_names) == outputs.keys() - {""}
    for name in outputs.keys() | {""}:
        assert verify_output(f"{out}/{name}".rstrip("/"))[1] == []


def listed(source):
    return find_input(source, mr.lines(), Outputs()).files


def crashed_commits(root, old, new, keep=False):
    """An output whose commit has died after one change, then another after two, and so on."""
    incomplete = 0
    for step in count(1):
        write(out := f"{root}/{step}", "old", old)
        claim, staged = begin(out, "0104-120000-0a1b2c", new, keep=keep)
        with crashing_commit(out, step) as crashes:
            claim.commit(staged, {}, SKIPPED)
        claim.release()
        if not crashes:
            break
        incomplete += read_receipt(out) is None
        yield out, staged
    assert incomplete > 5


def test_each_name_is_a_whole_output_and_the_rest_belongs_to_the_folder(root, here):
    write(out := f"{root}/out", "job", NEW, SKIPPED)
    assert_holds(out, NEW)
    assert read_receipt(out).names == [*NEW[""], "_skipped.jsonl"]
    assert json.loads(snapshot(out)["_SUCCESS"])["format_version"] == 2
    assert read_receipt(f"{out}/kept").names == ["part-00000"]
    assert read(f"{out}/kept", mr.lines()) == ["new 0"]
    assert read(f"{out}/empty", mr.lines()) == []
    assert read(f"{out}/*", mr.lines()) == ["new 0", "new 1"]
    for source in (out, f"{root}/o*", root):
        for look in (listed, default_reader):
            with pytest.raises(mr.UsageError, match=f"kept, rejected, empty: choose one, such as {out}/kept"):
                look(source)


@pytest.mark.long
@EVERY_STORE
@pytest.mark.parametrize("recovery", ["restarted master", "commit command", "smaller job"])
def test_a_commit_may_die_at_any_step(recovery, root):
    for out, staged in crashed_commits(root, OLD, NEW):
        if receipt := read_receipt(out):
            assert data_files(out) == flat(OLD if receipt.job == "old" else NEW)
            assert verify_output(out)[1] == []
            assert listed(f"{out}/kept")
        if recovery == "restarted master":
            claim = claim_on(out, "0104-120000-0a1b2c", NEW)
            claim.retake()
            claim.commit(staged, {}, SKIPPED)
            assert_holds(out, NEW)
        elif recovery == "smaller job":
            write(out, "third", SINGLE)
            assert_holds(out, SINGLE)
        elif receipt is None:
            with pytest.raises(InterruptedCommit):
                begin(out, "other", NEW, overwrite=False)
            finish_commit(out)
            assert_holds(out, NEW)


@pytest.mark.long
@EVERY_STORE
def test_no_named_output_can_be_read_while_the_folder_is_incomplete(root):
    refused = set()
    for out, _ in crashed_commits(root, OLD_DAYS | OLD, NEW_DAYS | NEW):
        if read_receipt(out):
            continue
        for name in ("kept", "gone", "empty", "t", "t/day=2", "kept/part-00000", "rejected/part-*"):
            with pytest.raises(mr.UsageError, match=r"has not finished|does not exist|No file") as refusal:
                listed(f"{out}/{name}")
            if "has not finished" in str(refusal.value):
                refused.add(name)
    assert len(refused) == 7


def test_a_listing_made_during_a_commit_is_refused_even_if_the_commit_then_finishes(root, monkeypatch):
    write(out := f"{root}/out", "old", OLD)
    claim, staged = begin(out, "new", OLD)
    for step in count(1):
        with crashing_commit(out, step):
            claim.commit(staged, {}, [])
        claim.retake()
        if read_receipt(f"{out}/kept") is None:
            break
    real_files = Listing.files

    def files_then_commit(listing, choose):
        files = real_files(listing, choose)
        claim.commit(staged, {}, [])
        return files

    monkeypatch.setattr(Listing, "files", files_then_commit)
    with pytest.raises(mr.UsageError, match="no _SUCCESS when it was listed"):
        listed(f"{out}/kept")
    assert_holds(out, OLD)


def test_the_old_outputs_can_be_read_until_the_commit_and_after_a_failure(out):
    write(out, "old", OLD)
    before = snapshot(out)
    claim, staged = begin(out, "new", NEW)
    assert len(listed(f"{out}/kept")) == 2
    os.unlink(f"{out}/_temporary/new/{staged[1].files[0].staged}")
    with pytest.raises(mr.AsyncmrError, match="rejected/part-00000 is missing"):
        claim.commit(staged, {}, [])
    claim.abort()
    with pytest.raises(OutputExists):
        begin(out, "new", NEW, overwrite=False)
    assert snapshot(out) == before


def test_overwriting_replaces_every_name_and_goes_to_and_from_a_single_output(out):
    for number, outputs in enumerate([SINGLE, OLD, NEW, SINGLE]):
        write(out, f"job{number}", outputs)
        assert_holds(out, outputs)
    assert sorted(os.listdir(out)) == ["_SUCCESS", "part-00000"]


def test_overwriting_replaces_an_output_that_another_job_wrote_under_one_of_the_names(out):
    write(f"{out}/kept", "step", {"": OLD["kept"]})
    write(out, "new", NEW)
    assert_holds(out, NEW)


@pytest.mark.parametrize("name", ["rejected", "rejected/part-00007", "rejected/_SUCCESS", "kept/part-9"])
def test_a_file_of_the_users_in_the_way_is_refused_before_any_work(name, out):
    write(out, "old", OLD)
    Path(out, name).parent.mkdir(exist_ok=True)
    Path(out, name).write_text("mine")
    before = snapshot(out)
    with pytest.raises(mr.UsageError, match=f"did not write {out}/{name} "):
        begin(out, "new", NEW)
    assert snapshot(out) == before


def test_a_link_in_place_of_a_named_output_is_not_followed(out):
    write(out, "old", OLD)
    os.rename(f"{out}/gone", f"{out}-moved")
    os.symlink(f"{out}-moved", f"{out}/gone")
    with pytest.raises(mr.UsageError, match=f"did not write {out}/gone "):
        begin(out, "new", NEW)
    assert data_files(f"{out}-moved") == OLD["gone"]


def test_a_job_that_is_writing_one_of_the_folders_is_left_alone(out):
    claim, staged = begin(out, "new", NEW)
    inner, theirs = begin(f"{out}/kept", "inner", SINGLE)
    with pytest.raises(OutputBusy, match=f"another job is writing {out}/kept"):
        claim.commit(staged, {}, [])
    claim.abort()
    inner.commit(theirs, {}, [])
    assert_holds(f"{out}/kept", SINGLE)


def test_overwriting_partitions_keeps_all_that_the_job_does_not_write(out):
    write(out, "old", OLD_DAYS | {"other": OLD["gone"]}, keep=True)
    write(out, "no rows", {"t": {}, "log": OLD_DAYS["log"]}, keep=True)
    result = write(out, "new", NEW_DAYS, keep=True)
    assert_holds(out, MERGED_DAYS | {"other": OLD["gone"]})
    result.delete()
    assert_holds(out, {"t": {"day=1/part-00000": "old 1"}, "other": OLD["gone"]})
    write(out, "last", NEW)
    assert_holds(out, NEW)


@pytest.mark.long
@EVERY_STORE
def test_no_partition_of_a_named_table_is_lost_wherever_the_commit_dies(root):
    later = {"t": {"day=4/part-00000": "later"}}
    for out, _ in crashed_commits(root, OLD_DAYS, NEW_DAYS, keep=True):
        receipt = read_receipt(out)
        expected = OLD_DAYS if receipt and receipt.job == "old" else MERGED_DAYS
        table, (part,) = table_so_far(out, "t")
        assert set(table.names) == expected["t"].keys() and part.path.startswith(f"{out}/t/")
        write(out, "later", later, keep=True)
        assert_holds(out, expected | {"t": expected["t"] | later["t"]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (OLD_DAYS, {"": {}}, "holds the named outputs t, log"),
        ({"": OLD_DAYS["t"]}, NEW_DAYS, "is a single output"),
        (OLD_DAYS, {"t": NEW["kept"]}, r"out/t is partitioned by \['day'\]"),
        (OLD_DAYS, {"log": NEW_DAYS["t"]}, "out/log was not written with partition_by="),
    ],
)
def test_partitions_that_cannot_be_kept_are_refused_and_nothing_changes(old, new, message, out):
    write(out, "old", old)
    before = snapshot(out)
    with pytest.raises(mr.UsageError, match=message):
        write(out, "new", new, keep=True)
    assert snapshot(out) == before


def test_a_drivers_receipt_keeps_the_names_of_a_step_that_wrote_its_folder(out):
    with Group(out) as group:
        write(out, "first", OLD)
        group.begin(f"{out}/more", is_file=False)
        write(f"{out}/more", "second", SINGLE)
    assert read_receipt(out).output_names == ["gone", "kept"]
    assert verify_output(out)[1] == []


def test_a_result_gives_a_result_for_each_name(out, here):
    result = write(out, "job", NEW)
    assert result.names == ["kept", "rejected", "empty"] and "kept" in result and "other" not in result
    assert result.files == [f"{out}/kept/part-00000", f"{out}/rejected/part-00000"]
    assert list(result["rejected"].records()) == ["new 1"]
    assert read(result["kept"], mr.lines()) == ["new 0"]
    for use in (result.records, lambda: read(result, mr.lines()), lambda: default_reader(result)):
        with pytest.raises(
            mr.UsageError, match=r"kept, rejected, empty: choose one, such as result\['kept'\]"
        ):
            use()
    with pytest.raises(mr.UsageError, match=r"no output named 'kep'\. Its outputs are kept, rejected, empty"):
        result["kep"]


def test_deleting_one_name_leaves_the_others_complete(root):
    result = write(out := f"{root}/out", "job", NEW, SKIPPED)
    result["kept"].delete()
    assert_holds(out, {name: files for name, files in NEW.items() if name != "kept"})
    result.delete()
    assert snapshot(out) == {} and not os.path.exists(out)


def test_a_result_that_was_replaced_deletes_nothing(out):
    old = write(out, "old", OLD)
    write(out, "new", NEW)
    old["kept"].delete()
    old.delete()
    assert_holds(out, NEW)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([""], "empty"),
        (["a/b"], "slash"),
        (["a\\b"], "slash"),
        ([".."], "starts with '.'"),
        (["_extra"], "starts with '_'"),
        (["a=b"], "partition"),
        (["a\n"], "cannot be printed"),
        (["\udcff"], "cannot be printed"),
        (["a "], "space"),
        (["é" * 128], "255 bytes"),
        ([1], "is text"),
        (["kept", "Kept"], "'kept' and 'Kept' would share"),
        (["\xe9", "e\u0301"], "would share"),
    ],
)
def test_a_name_must_be_one_plain_folder(names, cause):
    with pytest.raises(mr.UsageError, match=cause):
        check_output_names(["fine", *names])


def test_unusual_names_work(root):
    outputs = {name: {"part-00000": name} for name in ("part-a", "по дням", "v1.2", "a*", "50% [x]")}
    for job in ("first", "second"):
        write(out := f"{root}/out", job, outputs)
    assert_holds(out, outputs)
    assert [len(listed(f"{out}/{name}")) for name in outputs] == [1] * 5
