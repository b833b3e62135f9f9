"""What a task is seen to read, and which later tasks of its slot inherit that."""

import asyncio
import builtins
import functools
import glob
import gzip
import io
import linecache
import os
import pickle
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib import import_module
from os import listdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import asyncmr as mr
from asyncmr.process import progress
from asyncmr.process.inherited.randomness import Seeding
from asyncmr.task.context import AttemptProgress
from asyncmr.task.observing import Checker, describe, observing, recording, states
from asyncmr.task.observing.kept import Kept
from asyncmr.task.program import through
from asyncmr.wire.attempts import Assignment
from asyncmr.wire.execution import RunAttempt
from asyncmr.wire.jobs import Settings
from asyncmr.wire.stages import StageSpec
from tests.user import here, write  # noqa: F401


class Slot:
    """Runs functions as the tasks of one slot."""

    def __init__(self, folder):
        assignment = Assignment(1, "job", 0, StageSpec("map", 9, reducers=4), 3, 1)
        self.run = RunAttempt(
            assignment, Settings(), f"{folder}/out", f"{folder}/scratch", "", f"{folder}/code"
        )
        self.values = {}

    def task(self, function):
        attempt = AttemptProgress(self.run.assignment, "", Seeding(), self.values)
        with observing(self.run) as reads, progress.tracked_in(attempt):
            recording.note_roots([function], self.values)
            through([SimpleNamespace(apply=lambda *_: function())], None, None)
        return reads.observations()

    def names(self, function):
        return {describe(each) for each in self.task(function) if each.kind != "packages"}

    def changed(self, observations, number=3, reducers=4):
        found = Checker(self.run).first_changed(observations, number, reducers)
        return found and describe(found)


@pytest.fixture
def slot(here, monkeypatch):  # noqa: F811
    monkeypatch.setattr(recording, "kept", Kept())
    write({"a.txt": "one", "b.txt": "two", "folder/x.txt": "x", "code/shipped.txt": "s"})
    return Slot(here)


# The test's own frames stand between a task and `through`, so its functions are reached from here.
@pytest.fixture(autouse=True)
def adapter_is_reached(monkeypatch):
    real = recording.note_roots
    monkeypatch.setattr(recording, "note_roots", lambda roots, values: real([*roots, Slot.task], values))


def read(path):
    with open(path) as file:
        return file.read()


def put(path, text):
    return lambda: Path(path).write_text(text)


def in_a_thread():
    with ThreadPoolExecutor() as pool:
        return list(pool.map(Path.read_text, [Path("a.txt")]))


def if_there(path):
    with suppress(OSError):
        read(path)


def with_same_size_and_time():
    before = os.stat("a.txt")
    Path("a.txt").write_text("eno")
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))


FILE, FOLDER, NEW = "the file `a.txt`", "the folder `folder`", "the file `new`"
READS = {
    "open": (lambda: read("a.txt"), with_same_size_and_time, FILE),
    "pathlib": (lambda: Path("a.txt").read_bytes(), put("a.txt", "1"), FILE),
    "bytes": (lambda: read(b"a.txt"), put("a.txt", "1"), FILE),
    "os.open": (lambda: os.close(os.open("a.txt", os.O_RDONLY)), put("a.txt", "1"), FILE),
    "FileIO": (lambda: io.FileIO("a.txt").close(), put("a.txt", "1"), FILE),
    "gzip": (lambda: gzip.GzipFile("a.txt").close(), put("a.txt", "1"), FILE),
    "tarfile": (lambda: tarfile.is_tarfile("a.txt"), put("a.txt", "1"), FILE),
    "NumPy": (lambda: np.fromfile("a.txt", "u1"), put("a.txt", "1"), FILE),
    "pandas": (lambda: pd.read_csv("a.txt"), put("a.txt", "1"), FILE),
    "a thread": (in_a_thread, put("a.txt", "1"), FILE),
    "async": (lambda: asyncio.run(asyncio.to_thread(read, "a.txt")), put("a.txt", "1"), FILE),
    "a subprocess": (lambda: subprocess.run("cat a.txt >/dev/null", shell=True), put("a.txt", "1"), FILE),
    "a removed file": (lambda: read("a.txt"), lambda: os.remove("a.txt"), FILE),
    "a missing file": (lambda: if_there("new"), put("new", ""), NEW),
    "exists": (lambda: os.path.exists("new"), put("new", ""), NEW),
    "is_file": (lambda: Path("new").is_file(), put("new", ""), NEW),
    "access": (lambda: os.access("new", os.R_OK), put("new", ""), NEW),
    "getsize": (lambda: os.path.getsize("a.txt"), put("a.txt", "1"), FILE),
    "stat": (lambda: Path("a.txt").stat(), lambda: os.utime("a.txt", (1, 1)), FILE),
    "listdir": (lambda: listdir("folder"), put("folder/y", ""), FOLDER),
    "iterdir": (lambda: list(Path("folder").iterdir()), put("folder/y", ""), FOLDER),
    "an entry's size": (
        lambda: [it.stat() for it in os.scandir("folder")],
        put("folder/x.txt", "12"),
        FOLDER,
    ),
    "glob": (lambda: glob.glob("folder/*.txt"), put("folder/y.txt", ""), FOLDER),
    "rglob": (lambda: list(Path().rglob("*.txt")), put("folder/y.txt", ""), "the folder `folder"),
    "walk": (lambda: list(os.walk(".")), put("folder/y", ""), FOLDER),
    "a name in no encoding": (lambda: if_there(b"\xff"), put("\udcff", ""), "the file `\ufffd`"),
}


@pytest.mark.parametrize("how", READS)
def test_a_read_holds_until_what_was_read_changes(slot, how):
    function, change, description = READS[how]
    seen = slot.task(function)
    Path("b.txt").write_text("other")
    assert slot.changed(seen) is None
    change()
    assert slot.changed(seen).startswith(description)


def test_arrays_tables_and_databases(slot):
    def save(number):
        np.save("n.npy", [number])
        pq.write_table(pa.table({"n": [number]}), "folder/t.parquet")
        database.execute("insert into t values (1)")

    def query():
        with closing(sqlite3.connect("file:d.db?mode=ro", uri=True)) as reader:
            reader.execute("select * from t").fetchall()

    os.remove("folder/x.txt")
    with closing(sqlite3.connect("d.db", autocommit=True)) as database:
        database.executescript("pragma journal_mode=wal; create table t (n)")
        save(1)
        functions = [lambda: np.load("n.npy"), lambda: pq.read_table("folder"), query]
        seen = [slot.task(each) for each in (*functions, lambda: pd.read_parquet("folder/t.parquet"))]
        assert not any(map(slot.changed, seen))
        save(2)
        assert all(map(slot.changed, seen))


def test_a_file_that_is_rewritten_alike_still_holds_and_so_does_one_that_only_had_to_exist(slot):
    seen = slot.task(lambda: (read("a.txt"), os.path.exists("b.txt")))
    write({"a.txt": "one", "b.txt": "changed"})
    assert slot.changed(seen) is None


def test_an_old_file_is_not_read_again_and_a_large_one_never(slot, monkeypatch):
    monkeypatch.setattr(states, "_SETTLED_NANOSECONDS", -(10**12))
    monkeypatch.setattr(states, "_LARGEST_HASHED_BYTES", 2)
    seen = slot.task(lambda: (read("a.txt"), read("folder/x.txt")))
    with monkeypatch.context() as patch:
        patch.setattr(states, "xxh3_128", None)
        assert slot.changed(seen) is None
    Path("a.txt").write_text("three")
    assert slot.changed(seen) == FILE


def test_variables_are_kept_as_digests(slot, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    one, unset = slot.task(lambda: os.getenv("SECRET")), slot.task(lambda: "LATER" in os.environ)
    whole = slot.task(lambda: dict(os.environ))
    assert b"hunter2" not in pickle.dumps([one, whole])
    monkeypatch.setenv("ASYNCMR_TOKEN", "new")
    assert not any(map(slot.changed, (one, unset, whole)))
    monkeypatch.setenv("LATER", "")
    assert list(map(slot.changed, (one, unset, whole))) == [None, "the variable `LATER`", "the environment"]
    monkeypatch.setenv("SECRET", "other")
    assert slot.changed(one) == "the variable `SECRET`"


def test_the_number_of_a_task_counts_only_if_it_is_asked_for(slot):
    assert slot.changed(slot.task(lambda: mr.current_task().path), number=5, reducers=5) is None
    seen = slot.task(lambda: mr.current_task().number)
    assert slot.changed(seen, reducers=5) is None
    assert slot.changed(seen, number=5) == "`mr.current_task().number`"
    assert slot.changed(slot.task(lambda: mr.current_task().reducers), reducers=5)


def test_shipped_files_and_relative_paths_mean_the_same_in_another_run(slot, tmp_path, monkeypatch):
    seen = slot.task(lambda: (read(f"{slot.run.code_dir}/shipped.txt"), read("a.txt")))
    absolute = slot.task(lambda: read(os.path.abspath("a.txt")))
    write({"a.txt": "one", "new/shipped.txt": "s"}, tmp_path)
    monkeypatch.chdir(tmp_path)
    slot.run = replace(slot.run, code_dir=f"{tmp_path}/new")
    assert slot.changed(seen) is None and slot.changed(absolute) == "the working folder"
    write({"new/shipped.txt": "t"})
    assert slot.changed(seen) == "the file `shipped.txt`"


def test_what_is_not_the_users_data_does_not_count(slot):
    def task():
        write({f"{slot.run.scratch}/spill": "", f"{slot.run.output}/_temporary/part": ""})
        read(f"{slot.run.scratch}/spill"), read("/proc/self/stat"), read(np.__file__), read(os.__file__)
        with open("own.txt", "w") as file:
            file.write("mine")
        read("own.txt")
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
            os.symlink(file.name, f"{folder}/link")
            read(file.name), read(f"{folder}/link"), os.listdir(folder)
        import_module("colorsys")

    os.makedirs(slot.run.output)
    assert slot.names(task) <= {f"the file `{slot.run.output}`"}


def test_a_module_that_a_task_imports_counts(slot, monkeypatch):
    write({"extra/plugin_of_a_task.py": "SIZE = 1"})
    monkeypatch.syspath_prepend("extra")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    slot.task(lambda: import_module("plugin_of_a_task"))
    later = slot.task(lambda: import_module("plugin_of_a_task"))
    del sys.modules["plugin_of_a_task"]
    assert slot.changed(later) is None
    write({"extra/plugin_of_a_task.py": "SIZE = 2"})
    assert "plugin_of_a_task.py" in slot.changed(later)


def test_an_answer_is_not_kept_if_a_file_changed_meanwhile_or_too_many_were_read(slot, monkeypatch):
    assert slot.task(lambda: (read("a.txt"), put("a.txt", "1")())) is None
    monkeypatch.setattr(recording, "MAX_OBSERVATIONS", 5)
    assert slot.task(lambda: [if_there(str(number)) for number in range(6)]) is None


def lazy_global():
    scope = {"read": read}
    exec("T = None\ndef get():\n    global T\n    T = T or read('a.txt')", scope)
    return scope["get"]


def lazy_attribute():
    holder = SimpleNamespace(inner=[SimpleNamespace()])
    return lambda: vars(holder.inner[0]) or setattr(holder.inner[0], "text", read("a.txt"))


def lazy_class_attribute():
    class Table:
        text = None

    return lambda: Table.text or setattr(Table, "text", read("a.txt"))


def lazy_number():
    size = [0]
    return lambda: size[0] or size.__setitem__(0, len(read("a.txt")))


def memo(table):
    return lambda: "a" in table or table.update(a=read("a.txt"))


def cached(decorator):
    function = decorator(lambda path: read(path))
    return lambda: function("a.txt")


def thread_local():
    local = threading.local()
    return lambda: hasattr(local, "text") or setattr(local, "text", read("a.txt"))


KEEPERS = {
    "per_slot": lambda: mr.per_slot(lambda: read("a.txt")),
    "a global": lazy_global,
    "an attribute": lazy_attribute,
    "a class attribute": lazy_class_attribute,
    "a number": lazy_number,
    "a dict": lambda: memo({}),
    "a thread's own": thread_local,
    "cache": lambda: cached(functools.cache),
    "lru_cache": lambda: cached(functools.lru_cache(2)),
    "a cached partial": lambda: functools.cache(functools.partial(Path.read_text, Path("a.txt"))),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_read_that_is_kept_counts_as_it_was_for_the_later_tasks_that_can_use_it(slot, keeper):
    function = KEEPERS[keeper]()
    slot.task(lambda: (function(), [if_there(str(number)) for number in range(20)]))
    assert slot.names(lambda: None) == set()
    Path("a.txt").write_text("changed")
    later = slot.task(function)
    assert slot.changed(later) == FILE and len(later) <= 3


@pytest.mark.parametrize("size", [20_000, 200_000])
def test_a_read_that_is_kept_somewhere_in_a_large_heap_counts(slot, size):
    heap = [[] for _ in range(size)]

    def function():
        return heap[-1] or heap[-1].append(read("a.txt"))

    slot.task(function)
    assert FILE in slot.names(function)


def test_a_librarys_cache_counts_for_all_later_tasks(slot):
    slot.task(lambda: linecache.getline("a.txt", 1))
    linecache.cache.pop("a.txt")
    assert FILE in slot.names(lambda: None)


def test_what_an_attempt_with_no_cache_read_counts_for_all_later_tasks(slot):
    with observing(slot.run, is_wanted=False):
        read("a.txt")
        assert slot.names(lambda: None) == {FILE}


def test_a_file_for_each_record_counts_for_its_own_task_alone(slot):
    write({f"images/{number}": "" for number in range(200)})
    model, stem, count = mr.per_slot(lambda: read("a.txt")), functools.cache(lambda word: word * 2), [0]

    def task(numbers):
        for number in numbers:
            model(), stem(str(number)), read(f"images/{number}")
            count[0] += 1

    for start in (0, 100):
        names = slot.names(functools.partial(task, range(start, start + 100)))
    assert names == {FILE, *(f"the file `images/{number}`" for number in range(100, 200))}


def test_the_holders_of_a_finished_job_are_forgotten(slot, monkeypatch):
    monkeypatch.setattr("asyncmr.task.observing.kept.users_modules", list)  # Here those are all the tests.
    slot.task(mr.per_slot(lambda: read("a.txt")))
    assert recording.kept.has_holders
    recording.kept.forget("job", [])
    assert not recording.kept.has_holders


def test_stand_ins_behave_as_the_real_functions_and_are_taken_away(slot):
    def task():
        class Holder:
            opener = open

        Holder().opener("a.txt").close()
        assert os.stat in os.supports_fd and pickle.loads(pickle.dumps(open)) is open
        with open(file="a.txt", mode="rb", buffering=0) as file:
            assert isinstance(file, io.FileIO)
        with pytest.raises(TypeError, match="missing required argument"):
            open()  # noqa: SIM115

    before = builtins.open, os.stat, io.FileIO, listdir
    assert slot.names(task) == {FILE}
    assert all(
        one is other for one, other in zip(before, (builtins.open, os.stat, io.FileIO, listdir), strict=True)
    )
