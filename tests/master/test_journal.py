import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from asyncmr.errors import UsageError
from asyncmr.master.journal import FORMAT_VERSION, Journal, JournalError
from tests.master.driver import Driver

VERSION_1 = Path(__file__).parent / "journal-version-1.sqlite"


def test_two_masters_cannot_share_a_state_folder(tmp_path):
    with closing(Journal(str(tmp_path))), pytest.raises(UsageError, match="another master is using"):
        Journal(str(tmp_path))
    Journal(str(tmp_path)).close()


def test_a_newer_journal_is_refused_and_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "journal.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(UsageError, match="upgrade asyncmr"):
        Journal(str(tmp_path))
    assert path.read_bytes() == before


def test_a_file_that_is_no_journal_is_named(tmp_path):
    (tmp_path / "journal.sqlite").write_text("something else " * 100)
    with pytest.raises(JournalError, match=f"{tmp_path}/journal.sqlite.*another --state-dir"):
        Journal(str(tmp_path))


def test_a_damaged_entry_is_named(tmp_path):
    with closing(sqlite3.connect(shutil.copy(VERSION_1, tmp_path / "journal.sqlite"))) as database, database:
        database.execute("UPDATE facts SET body = x'c1' WHERE serial = 3")
    with pytest.raises(JournalError, match="another --state-dir"), closing(Journal(str(tmp_path))) as journal:
        Driver(journal)


def test_only_its_user_can_read_the_journal(tmp_path):
    with closing(Journal(str(tmp_path / "state"))) as journal:
        Driver(journal).submit(maps=1)
        assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "state").iterdir()} == {0o600}
