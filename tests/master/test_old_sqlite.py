"""The journal works on SQLite 3.26, which RHEL 8 ships."""

import re
import sqlite3
from contextlib import closing

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler.effects import ForgetJob, SaveMember
from tests.master.driver import Driver

# Each of these was tried on 3.26. Try a new one there before you add it.
OLD_ENOUGH = """
    BEGIN BLOB BY COMMIT CREATE DELETE EXCLUSIVE FROM FULL INSERT INTEGER INTO KEY NORMAL NOT NULL OR
    ORDER PRAGMA PRIMARY REAL REPLACE ROWID SELECT SET TABLE TEXT UNIQUE UPDATE VALUES WAL WHERE WITHOUT
    coalesce max journal_mode locking_mode synchronous user_version ON secure_delete TRUNCATE wal_checkpoint
    IF EXISTS CONFLICT DO excluded
"""
OUR_NAMES = "runs at body boots code facts id job jobs kind members number serial spec"


def test_the_journal_uses_only_words_that_old_versions_know(monkeypatch, tmp_path):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    with closing(Journal(str(tmp_path))) as journal:
        cluster = Driver(journal)
        cluster.join("a")
        cluster.submit(maps=1)
        cluster.finish_all()
    with closing(Journal(str(tmp_path))) as journal:
        (job,) = Driver(journal).scheduler.jobs
        journal.write([ForgetJob(job), SaveMember("a", None)])
        assert journal.boot() == 3
    without_values = re.sub(r"x?'[^']*'|\b\d[\d.e+]*", "", " ".join(statements).lower())
    words = set(re.findall(r"\w+|->", without_values))
    assert {"create", "select", "insert", "update", "delete"} <= words
    assert words - {*OLD_ENOUGH.lower().split(), *OUR_NAMES.split()} == set()
