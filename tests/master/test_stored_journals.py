"""Journals that released versions wrote. They are never made anew: a new version gets a file of its own.

`release-version-1.tar.gz` comes from a real master that was killed as it committed a job and ran another:

    state/     its journal
    out/       the outputs of those two jobs, as it left them
    committed/ the first of those, once the same version had started again and finished the commit
    api.json   what that version then answered, by path
"""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgpack
import pytest

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler.facts import Fact
from asyncmr.master.scheduler.finishing import files_to_commit
from tests.fleet import Fleet
from tests.master.driver import Driver

HERE = Path(__file__).parent
_OF_THE_PAST = """id name state submitted_at ended_at seconds phases input_bytes error data timeline
    partitions hot_keys counters settings skipped_records attempts failed_attempts"""


def opened(name, folder):
    shutil.copy(HERE / name, folder / "journal.sqlite")
    return closing(Journal(str(folder)))


def test_version_1_opens_with_every_kind_of_entry(tmp_path):
    with opened("journal-version-1.sqlite", tmp_path) as journal:
        cluster = Driver(journal)
        jobs = cluster.scheduler.jobs
        assert {name: job.state for name, job in jobs.items()} == {
            "succeeded": "succeeded",
            "failed": "failed",
            "running": "aborting",
        }
        assert [file.name for file in files_to_commit(jobs["succeeded"])[0].files] == ["part-00000.tsv"]
        assert jobs["failed"].error == "map task 0 failed\nValueError"
        assert cluster.scheduler.clients["client"].presence.temp_dirs == ("/temp",)
        cluster.close(jobs["running"])
        assert jobs["running"].state == "failed" and "submit it again" in jobs["running"].error


def test_the_samples_of_version_2_have_every_kind_of_fact(tmp_path_factory):
    kinds = set()
    for name in ("journal-version-2.sqlite", "journal-version-2-cached.sqlite"):
        with opened(name, tmp_path_factory.mktemp("journal")) as journal:
            kinds |= {type(fact) for _, facts in journal.jobs() for fact in facts}
    assert kinds == set(get_args(Fact.__value__))


def test_version_2_opens_with_a_job_that_is_restoring_from_a_cache(tmp_path):
    with opened("journal-version-2-cached.sqlite", tmp_path) as journal:
        cluster = Driver(journal)
        assert cluster.lease("w", "a").entry == ("key", "id")
        cluster.finish_all()
        assert (cluster.job.state, cluster.job.final_counters()["n"]) == ("committing", 3)


def test_version_2_opens_and_its_running_job_goes_on(tmp_path):
    with opened("journal-version-2.sqlite", tmp_path) as journal:
        cluster = Driver(journal)
        running, mended, failed = cluster.scheduler.jobs.values()
        assert (mended.state, failed.state) == ("succeeded", "failed")
        assert [file.staged for file in files_to_commit(mended)[0].files] == ["x0", "mended1"]
        assert "failed 2 times on key 3: 'bad'\nValueError" in failed.error
        assert cluster.scheduler.clients["client"].presence.temp_dirs == ("/temp",)
        assert running.stages[0].results()[0].summary == b"boundaries"
        cluster.finish(cluster.lease("w", "d"))
        assert (running.state, running.final_counters()["n"]) == ("committing", 3)
        assert [(bad.position, bad.traceback) for bad in running.skipped_records()] == [(3, "ValueError")]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """Today's master on the released one's state, with the old answers and the jobs' ids by output."""
    with Fleet(tmp_path_factory.mktemp("upgraded") / "fleet") as fleet:
        with tarfile.open(HERE / "release-version-1.tar.gz") as archive:
            archive.extractall(fleet.folder, filter="data")
        fleet.ids = {}
        with closing(sqlite3.connect(fleet.folder / "state/journal.sqlite")) as database, database:
            for job, stored in database.execute("SELECT id, spec FROM jobs").fetchall():
                spec = msgpack.unpackb(stored)
                fleet.ids[name := Path(spec["output"]).name] = job
                moved = msgpack.packb(spec | {"output": str(fleet.folder / "out" / name)})
                database.execute("UPDATE jobs SET spec = ? WHERE id = ?", (moved, job))
            database.execute("DELETE FROM members WHERE kind = 'client'")  # Their folders are elsewhere.
        fleet.old_answers = json.loads((fleet.folder / "api.json").read_text())
        fleet.start_master()
        yield fleet


def without_additions(new, old):
    """`new` with only the keys that `old` has too, at any depth."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new


@pytest.mark.parametrize("name", ["counted", "ranged", "skipped", "failed", "erratic", "cancelled"])
def test_a_job_of_version_1_has_the_history_that_it_had(name, upgraded):
    def answers(path):
        return json.loads(upgraded.get(f"/api/{path}")), upgraded.old_answers[path]

    new, old = answers(f"jobs/{upgraded.ids[name]}")
    expected = {key: old[key] for key in _OF_THE_PAST.split()}
    expected["findings"] = [
        {key: each[key] for key in ("kind", "attempt", "record")} for each in old["findings"]
    ]
    if old["state"] != "succeeded" and "shuffle" in old["data"]:  # These were of only some of its reducers.
        expected["data"]["shuffle"]["reduced_records"], expected["hot_keys"] = None, []
    assert without_additions(new, expected) == expected
    new, old = answers(f"jobs/{upgraded.ids[name]}/attempts")
    assert without_additions(new, old) == old


def test_a_commit_that_version_1_began_is_finished(upgraded):
    def contents(folder):
        files = {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }
        return json.loads(files.pop("_SUCCESS")), files

    assert upgraded.wait_for(upgraded.ids["committing"]).state == "succeeded"
    manifest, files = contents(upgraded.folder / "out/committing")
    old_manifest, old_files = contents(upgraded.folder / "committed")
    assert files == old_files
    for key in ("files", "extra_files", "counters"):
        assert without_additions(manifest[key], old_manifest[key]) == old_manifest[key]


def test_a_job_that_ran_in_version_1_fails_and_leaves_nothing(upgraded):
    status = upgraded.wait_for(upgraded.ids["running"])
    assert status.state == "failed" and "submit it again" in status.error
    assert not (upgraded.folder / "out/running").exists()
