"""The master's memory across restarts: runs, jobs, their facts and the cluster's members, in SQLite.

Each batch of effects is one transaction, which survives the death of the process. A job's start and its
closing are followed by changes to its output, so they are also synced to disk, and survive a power cut.
The SQL is that of SQLite 3.26, which RHEL 8 ships.
"""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import count, islice
from typing import Any

import msgpack
from msgspec.structs import replace

from asyncmr.errors import AsyncmrError, UsageError
from asyncmr.master import journal_version_1
from asyncmr.master.scheduler.effects import (
    Effect,
    ForgetJob,
    ForgetRun,
    Record,
    SaveJob,
    SaveMember,
    SaveRun,
    Stored,
)
from asyncmr.master.scheduler.facts import Closed, Closing, Fact, RunRecord
from asyncmr.master.scheduler.job import without_code
from asyncmr.master.scheduler.members import LostWorker, Member
from asyncmr.process.forks import Descriptor
from asyncmr.wire.jobs import JobSpec, Presence
from asyncmr.wire.messages import Malformed, pack, unpack
from asyncmr.wire.workers import Join

FORMAT_VERSION = 2

_TABLES = """
CREATE TABLE boots (number INTEGER NOT NULL);
INSERT INTO boots VALUES (0);
CREATE TABLE members (id TEXT PRIMARY KEY, kind TEXT NOT NULL, body BLOB NOT NULL);
CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, at REAL NOT NULL, spec BLOB NOT NULL);
CREATE TABLE facts (job INTEGER, serial INTEGER, body BLOB NOT NULL, PRIMARY KEY (job, serial)) WITHOUT ROWID;
"""
_CODE_TABLE = "CREATE TABLE code (job INTEGER NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL);"
_RUNS_TABLE = "CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, body BLOB NOT NULL);"
_SAVE_RUN = "INSERT INTO runs VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body"
# Larger code is stored in pieces of this size, since SQLite copies each value that it is given.
_PIECE_BYTES = 2**20
_FACTS_AT_ONCE = 100
_MEMBERS = {"worker": Join, "client": Presence, "lost worker": LostWorker}


class JournalError(AsyncmrError):
    """The master cannot remember what it decides, so it has to stop."""


class Journal:
    """With no `state_dir` it lives in memory, and ends with the process."""

    def __init__(self, state_dir: str | None) -> None:
        self.path = f"{state_dir}/journal.sqlite" if state_dir else ":memory:"
        self._lock = _lock(state_dir) if state_dir else None
        try:
            self._db = sqlite3.connect(self.path, isolation_level=None)
            self._prepare()
        except BaseException as error:
            self._unlock()
            if isinstance(error, sqlite3.Error | Malformed):
                raise self._unusable(error) from error
            raise

    def _prepare(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise UsageError(f"the journal {self.path} has format version {version}: upgrade asyncmr")
        self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA secure_delete = ON")
        if version == 0:
            self._db.executescript(
                f"BEGIN; {_TABLES} {_CODE_TABLE} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
            )
        elif version == 1:
            self._upgrade_version_1()
        self._db.execute(_RUNS_TABLE)
        self._numbers: dict[str, int] = dict(self._db.execute("SELECT id, number FROM jobs"))
        self._serial: int = self._db.execute("SELECT coalesce(max(serial), 0) FROM facts").fetchone()[0]
        self._synced, self._has_dropped_variables = True, False

    def _upgrade_version_1(self) -> None:
        """In one transaction, so that a journal which cannot be upgraded stays as it was."""
        run, serials = self._db.execute, count(1)
        with self._db:
            run("BEGIN")
            run(_CODE_TABLE)
            for job, at, old_spec in run("SELECT number, at, spec FROM jobs").fetchall():
                rows = run("SELECT body FROM facts WHERE job = ? ORDER BY serial", (job,))
                spec, facts = journal_version_1.upgraded(old_spec, at, [body for (body,) in rows])
                run("UPDATE jobs SET spec = ? WHERE number = ?", (pack(without_code(spec)), job))
                run("DELETE FROM facts WHERE job = ?", (job,))
                for fact in facts:
                    run("INSERT INTO facts VALUES (?, ?, ?)", (job, next(serials), pack(fact)))
            run(f"PRAGMA user_version = {FORMAT_VERSION}")

    def boot(self) -> int:
        """Count a start of the master."""
        self._sync(True)
        try:
            self._db.execute("UPDATE boots SET number = number + 1")
        except sqlite3.Error as error:
            raise self._unusable(error) from error
        ((number,),) = self._rows("SELECT number FROM boots")
        return int(number)

    def members(self) -> list[Member]:
        rows = self._rows("SELECT kind, body FROM members ORDER BY rowid")
        return [self._decode(body, _MEMBERS[kind]) for kind, body in rows]

    def runs(self) -> list[RunRecord]:
        return [
            self._decode(body, RunRecord) for (body,) in self._rows("SELECT body FROM runs ORDER BY rowid")
        ]

    def jobs(self) -> Iterator[tuple[SaveJob, Iterator[Fact]]]:
        for number, at, spec in self._rows("SELECT number, at, spec FROM jobs ORDER BY number"):
            whole = self._with_code(self._decode(spec, JobSpec), number)
            yield SaveJob(whole, at), self._facts(number)

    def _facts(self, job: int) -> Iterator[Fact]:
        """Many are decoded at once, as an array, since each call of the decoder analyses `Fact` anew."""
        rows = self._rows("SELECT body FROM facts WHERE job = ? ORDER BY serial", job)
        while bodies := [body for (body,) in islice(rows, _FACTS_AT_ONCE)]:
            header = msgpack.Packer().pack_array_header(len(bodies))
            yield from self._decode(header + b"".join(bodies), list[Fact])

    def _with_code(self, spec: JobSpec, job: int) -> JobSpec:
        if not spec.code.sizes:
            return spec
        contents = [BytesIO() for _ in spec.code.sizes]
        for number, body in self._rows("SELECT number, body FROM code WHERE job = ? ORDER BY rowid", job):
            contents[number].write(body)
        return replace(spec, code=spec.code.filled([each.getvalue() for each in contents]))

    def write(self, effects: Sequence[Effect]) -> None:
        stored = [each for each in effects if isinstance(each, Stored)]
        if not stored:
            return
        try:
            self._sync(any(map(_moves_files, stored)))
            with self._db:
                self._db.execute("BEGIN")
                for effect in stored:
                    self._store(effect)
            if self._has_dropped_variables:  # They may be secrets, and SQLite's log still has them.
                self._has_dropped_variables = False
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        except sqlite3.Error as error:
            raise JournalError(f"cannot write the journal {self.path}: {error}") from error

    def close(self) -> None:
        self._db.close()
        self._unlock()

    def _rows(self, query: str, *parameters: object) -> Iterator[Any]:
        try:
            yield from self._db.execute(query, parameters)
        except sqlite3.Error as error:
            raise self._unusable(error) from error

    def _decode(self, body: bytes, kind: Any) -> Any:
        try:
            return unpack(body, kind)
        except Malformed as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> JournalError:
        return JournalError(
            f"cannot open the journal {self.path} ({error}): mend that, or give another --state-dir"
        )

    def _unlock(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def _sync(self, wanted: bool) -> None:
        if wanted != self._synced:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if wanted else 'NORMAL'}")
            self._synced = wanted

    def _store(self, effect: Stored) -> None:
        run = self._db.execute
        match effect:
            case Record(job, fact):
                self._serial += 1
                run("INSERT INTO facts VALUES (?, ?, ?)", (self._numbers[job], self._serial, pack(fact)))
                if isinstance(fact, Closed):
                    self._drop_code(job)
            case SaveJob(spec, at):
                self._store_job(spec, at)
            case ForgetJob(job):
                run("DELETE FROM facts WHERE job = ?", (self._numbers.pop(job),))
                run("DELETE FROM jobs WHERE id = ?", (job,))
            case SaveRun(record):
                run(_SAVE_RUN, (record.spec.id, pack(record)))
            case ForgetRun(name):
                run("DELETE FROM runs WHERE id = ?", (name,))
            case SaveMember(name, None):
                run("DELETE FROM members WHERE id = ?", (name,))
            case SaveMember(name, member):
                kind = next(kind for kind, each in _MEMBERS.items() if each is type(member))
                run("INSERT OR REPLACE INTO members VALUES (?, ?, ?)", (name, kind, pack(member)))

    def _store_job(self, spec: JobSpec, at: float) -> None:
        code, run = spec.code.without_logins(), self._db.execute
        is_large = code.size_bytes > _PIECE_BYTES
        stored = pack(replace(spec, code=code.emptied() if is_large else code))
        row = run("INSERT INTO jobs (id, at, spec) VALUES (?, ?, ?)", (spec.id, at, stored))
        job = self._numbers[spec.id] = row.lastrowid or 0
        # No master ever restarts from a journal in memory.
        for number, content in enumerate(code.contents if is_large and self._lock else ()):
            for start in range(0, len(content), _PIECE_BYTES):
                run("INSERT INTO code VALUES (?, ?, ?)", (job, number, content[start : start + _PIECE_BYTES]))

    def _drop_code(self, job: str) -> None:
        run = self._db.execute
        spec: JobSpec = unpack(run("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()[0], JobSpec)
        run("UPDATE jobs SET spec = ? WHERE id = ?", (pack(without_code(spec)), job))
        if spec.code.sizes:
            run("DELETE FROM code WHERE job = ?", (self._numbers[job],))
        self._has_dropped_variables |= spec.code.sets_variables


def _moves_files(effect: Effect) -> bool:
    return isinstance(effect, SaveJob) or (isinstance(effect, Record) and isinstance(effect.fact, Closing))


def _lock(state_dir: str) -> Descriptor:
    try:
        os.makedirs(state_dir, 0o700, exist_ok=True)
        # Made first, so that SQLite's files, which hold users' code and records, get its mode.
        os.close(os.open(f"{state_dir}/journal.sqlite", os.O_CREAT | os.O_RDWR, 0o600))
        descriptor = Descriptor(f"{state_dir}/lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise UsageError(f"cannot use the state folder {state_dir}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        descriptor.close()
        raise UsageError(
            f"another master is using {state_dir}: stop it, or give another --state-dir"
        ) from None
    return descriptor
