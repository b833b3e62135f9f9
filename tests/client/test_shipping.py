"""A job's code reaches workers that have never seen it."""

import asyncio
import functools
import os
import subprocess
import sys
import threading

import pytest
from msgspec.structs import replace

import asyncmr as mr
from asyncmr.client.shipping import Shipper
from tests.fleet import TOKEN, asyncmr, output_lines
from tests.user import write


@pytest.fixture
def run(running, call, monkeypatch):
    """The output lines of job.py, among these files, on the lines a and b."""
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)

    def run_files(files, *flags, job="job.py", code=0):
        write({"in.txt": "a\nb\n"} | files)
        status, said = call("run", job, "in.txt", "-o", "out", "--overwrite", "--master", running.url, *flags)
        assert status == code, said
        return said if code else sorted(output_lines("out"))

    return run_files


def test_local_modules_and_packages_travel_however_they_are_imported(run):
    files = {
        "job.py": """
            import spaced.inner
            from package import shout
            def mapper(line):
                import lazy
                yield spaced.inner.MARK + lazy.twice(shout(line))
            job = mr.Job(map=mapper)""",
        "lazy.py": "def twice(text):\n    from deeper import TIMES\n    return text * TIMES",
        "deeper.py": "TIMES = 2",
        "spaced/inner.py": "MARK = '>'",
        "package/__init__.py": "from .loud import shout",
        "package/loud.py": """
            from importlib.resources import files
            def shout(text):
                return text.upper() + (files("package") / "data/end.txt").read_text()""",
        "package/data/end.txt": "!",
    }
    assert run(files) == [">A!A!", ">B!B!"]


def test_a_job_file_in_a_subfolder_imports_from_the_current_one(run):
    files = {"jobs/up.py": "from lib.text import up\njob = mr.Job(map=up)", "lib/__init__.py": ""}
    assert run(files | {"lib/text.py": "def up(line): yield line.upper()"}, job="jobs/up.py") == ["A", "B"]


VALUES = """
    import dataclasses, enum, functools, typing
    Name = typing.NewType("Name", str)
    class Kind(enum.Enum):
        LETTER = 1
    class Span(typing.NamedTuple):
        start: int
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
    @dataclasses.dataclass(frozen=True, slots=True)
    class Point:
        name: Name
        kind: Kind
        span: Span
    class Lazy:
        @functools.cached_property
        def size(self):
            return fibonacci(50)
    def points(line):
        yield 0, Point(Name(line), Kind.LETTER, Span(Lazy().size))
    def same(key, values):
        for value in values:
            assert type(value) is Point and value.kind is Kind.LETTER and type(value.span) is Span
            yield value
    async def steps(cluster, inputs, output):
        made = await cluster.run(mr.Job(map=points, reduce=same), inputs)
        assert list(made.records()) == [Point(name, Kind.LETTER, Span(12586269025)) for name in "ab"]
        await cluster.run(mr.Job(map=lambda point: [point.name]), made, output)
"""


@pytest.mark.parametrize("name", ["job.py", "my-job.v2.py", "csv.py", "no_extension"])
def test_a_job_files_classes_are_values_and_its_top_level_runs_once(run, name):
    write({"source.py": VALUES + "    main = steps\n    open('ran', 'x').close()"})
    os.rename("source.py", name)
    assert run({}, job=name) == ["a", "b"]


@pytest.mark.long
def test_a_script_needs_no_main_guard_and_its_classes_are_values(here):
    script = """
    import asyncio
    open("ran", "x").close()
    mr.run(mr.Job(map=points, reduce=same, write=mr.pairs()), "in.txt", "first", slots=1)
    async def later():
        async with mr.Cluster.local(slots=1) as cluster:
            await steps(cluster, "in.txt", "out")
    asyncio.run(later())"""
    write({"script.py": VALUES + script, "in.txt": "a\nb\n"})
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert output_lines("out") == ["a", "b"]


def test_type_statements_travel(run):
    job = """
        type Tree[T] = T | list[Tree[T]]
        def mapper(line: Tree[str]) -> Tree[str]:
            yield line
        job = mr.Job(map=mapper)"""
    assert run({"job.py": job}) == ["a", "b"]


def test_a_module_may_run_a_job_while_it_is_being_imported(running, here):
    module = f"""
        def up(line):
            yield line.upper()
        mr.run(mr.Job(map=up), "in.txt", "out", master={running.url!r})"""
    write({"eager.py": module, "in.txt": "a\n"})
    subprocess.run([sys.executable, "-c", "import eager"], check=True, env=running.env, timeout=120)
    assert output_lines("out") == ["A"]


def test_notebook_cells_can_be_redefined_and_show_in_tracebacks(running, here):
    write({"in.txt": "a\n"})
    notebook = f"""
import asyncio, linecache
import asyncmr as mr
def cell(number, text):
    name = f"<cell-{{number}}>"
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), globals())
async def kernel():
    for number, body in enumerate(["self[:]", "self * 2", "self / 0"]):
        cell(number, f"class Box(str):\\n  def open(self): return {{body}}")
        job = mr.Job(map=lambda line: [(0, Box(line))], reduce=lambda _, boxes: [box.open() for box in boxes])
        try:
            print(list(mr.run(job, "in.txt", f"out{{number}}", master={running.url!r}).records()))
        except mr.JobFailed as error:
            print(error)
asyncio.run(kernel())"""
    done = subprocess.run([sys.executable, "-c", notebook], capture_output=True, text=True, env=running.env)
    assert done.stdout.startswith("['a']\n['aa']\n"), done.stderr
    assert "return self / 0" in done.stdout


@pytest.mark.parametrize("extra", ["pass", "with LOCK: pass", "describe(1)"])
def test_each_step_sees_the_globals_as_main_left_them(run, extra):
    job = f"""
        import functools, threading
        LOCK, TIMES, SEEN = threading.Lock(), 1, []
        @functools.singledispatch
        def describe(value):
            with LOCK: return "thing"
        def repeat(line):
            {extra}
            yield line * TIMES + "".join(SEEN)
        async def main(cluster, inputs, output):
            global TIMES
            TIMES = 2
            first = await cluster.run(mr.Job(map=repeat), inputs)
            SEEN.append("!")
            await cluster.run(mr.Job(map=repeat), first, output)"""
    assert run({"job.py": job}) == ["aaaa!", "bbbb!"]


def test_methods_see_the_globals_as_main_left_them(run):
    job = """
        TIMES = 1
        class Repeat:
            def __call__(self, line):
                yield line * TIMES
        async def main(cluster, inputs, output):
            global TIMES
            for TIMES in (2, 3):
                inputs = await cluster.run(mr.Job(map=Repeat()), inputs, output if TIMES == 3 else None)"""
    assert run({"job.py": job}) == ["a" * 6, "b" * 6]


def test_a_module_may_import_the_job_files_classes(run):
    job = """
        class Box:
            def __init__(self, text): self.text = text
        def boxes(line):
            import maker
            yield line, maker.make(line)
        job = mr.Job(map=boxes, reduce=lambda key, values: [(key, type(next(values)) is Box)])"""
    assert run({"job.py": job, "maker.py": "from job import Box\nmake = Box"}) == ["a\tTrue", "b\tTrue"]


@pytest.mark.parametrize("where", [(), ("--sequential",)])
def test_included_files_are_opened_by_their_relative_names(run, tmp_path, where):
    job = """
        import importlib
        def mapper(line):
            plugin = importlib.import_module("plug" + "in")
            yield line + open("data/end.txt").read() + open("far.txt").read() + plugin.END
        job = mr.Job(map=mapper)"""
    write({"far.txt": "2", "plugin.py": "END = '3'"}, tmp_path)
    includes = [f"--include={path}" for path in ("data", tmp_path / "far.txt", tmp_path / "plugin.py")]
    assert run({"job.py": job, "data/end.txt": "1"}, *includes, *where) == ["a123", "b123"]


def test_an_included_folder_goes_without_its_clutter(run):
    job = """
        import os
        async def main(cluster, inputs, output):
            first = await cluster.run(mr.Job(), inputs)
            await cluster.run(mr.Job(map_split=lambda _: os.listdir()), first, output)"""
    clutter = dict.fromkeys([".env", "venv/pyvenv.cfg", "earlier/_SUCCESS", "__pycache__/job.pyc"], "")
    assert run({"job.py": job} | clutter, "--include", ".") == ["in.txt", "job.py"]


def test_a_file_that_was_not_included_is_named_with_the_cure(run):
    files = {"job.py": "job = mr.Job(map=lambda line: [open('stop.txt').read()])", "stop.txt": ""}
    assert "--include stop.txt" in run(files, code=1)


def test_neighbours_named_like_standard_modules_replace_nothing(here):
    broken = dict.fromkeys(["csv.py", "select.py", "random.py", "json.py", "gzip.py"], "raise SystemError")
    job = """
        import csv
        def mapper(row):
            import gzip, statistics
            yield next(csv.reader([row["text"]]))[statistics.mode([1])]
        job = mr.Job(map=mapper, read=mr.csv())"""
    write(broken | {"code.py": job, "in.csv": 'id,text\n1,"a,b"\n'})
    done = asyncmr("run", "code.py", "in.csv", "-o", "out", "--include", ".")
    assert done.returncode == 0, done.stderr
    assert "`import csv` finds the installed module" in done.stderr
    assert output_lines("out") == ["b"]


def test_a_scripts_own_module_with_a_standard_name_is_refused(here, monkeypatch):
    write({"colorsys.py": "def up(line): yield line.upper()", "in.txt": "a\n"})
    monkeypatch.syspath_prepend(here)
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    up = __import__("colorsys").up
    try:
        with pytest.raises(mr.UsageError, match=r"colorsys\.py.*rename yours"):
            mr.run(mr.Job(map=up), "in.txt", "out", sequential=True)
    finally:
        del sys.modules["colorsys"]


def test_edited_code_is_never_stale(run):
    job = "import words\njob = mr.Job(map=lambda line: [words.WORD + {!r}])"
    for word, end in ("1x", "2x", "2y"):
        files = {"job.py": job.format(end), "words.py": f"WORD = {word!r}"}
        assert run(files) == [word + end] * 2


def test_a_driver_keeps_the_code_that_it_began_with(run):
    job = """
        import words
        async def main(cluster, inputs, output):
            first = await cluster.run(mr.Job(map=words.add), inputs)
            open("words.py", "w").write("half edited (")
            await cluster.run(mr.Job(map=words.add), first, output)"""
    assert run({"job.py": job, "words.py": "def add(line): yield line + '+'"}) == ["a++", "b++"]


async def test_one_client_gets_its_modules_as_they_are_at_each_run(cluster, here, monkeypatch):
    def mapper(line):
        import edited_between_runs

        yield edited_between_runs.WORD

    monkeypatch.syspath_prepend(here)
    for word in "12":
        write({"in.txt": "a\n", "edited_between_runs.py": f"WORD = {word!r}"})
        assert list((await cluster.run(mr.Job(map=mapper), "in.txt")).records()) == [word]


@pytest.mark.long
def test_two_jobs_with_a_module_of_one_name_do_not_meet(running, here):
    job = f"""
        import os, time, words
        def mapper(line):
            open({str(here)!r} + "/began-" + words.WORD, "w").close()
            while not all(os.path.exists({str(here)!r} + "/began-" + word) for word in "xy"):
                time.sleep(0.01)
            yield words.WORD
        job = mr.Job(map=mapper)"""
    for word in "xy":
        write({"job.py": job, "words.py": f"WORD = {word!r}", "in.txt": "a\n" * 8}, word)
    ids = [running.detach(f"{w}/job.py", f"{w}/in.txt", "-o", f"{w}/out", "--no-backups") for w in "xy"]
    assert [running.wait_for(job).state for job in ids] == ["succeeded"] * 2
    assert [output_lines(f"{word}/out") for word in "xy"] == [["x"] * 8, ["y"] * 8]


@pytest.mark.parametrize("lazily", [False, True])
def test_a_package_missing_on_the_workers_is_named_with_the_worker(run, here, monkeypatch, lazily):
    write({"site-packages/only_here.py": "def up(line): yield line.upper()"})
    monkeypatch.syspath_prepend(here / "site-packages")
    use = "lambda line: __import__('only_here').up(line)" if lazily else "__import__('only_here').up"
    said = run({"job.py": f"job = mr.Job(map={use})"}, "--skip-bad-records", 5, code=1)
    sys.modules.pop("only_here", None)
    assert "On the worker w" in said
    assert "cannot import only_here: install its package on every worker" in said


async def test_another_python_version_is_named_with_the_worker(cluster, monkeypatch):
    write({"in.txt": "a\n"})
    pack = Shipper.pack
    monkeypatch.setattr(Shipper, "pack", lambda *given: replace(pack(*given), python="3.99"))
    with pytest.raises(mr.JobFailed, match=r"worker w\d: it runs Python 3\.\d+, and the job came from 3\.99"):
        await cluster.run(mr.Job(), "in.txt")


async def test_an_unpicklable_function_is_named_with_the_cure(cluster):
    write({"in.txt": "a\n"})
    lock = threading.Lock()

    def guarded(key, values):
        with lock:
            yield key

    with pytest.raises(mr.UsageError, match=r"reduce function guarded cannot be sent.*lock.*mr\.per_slot"):
        await cluster.run(mr.Job(map=lambda line: [(line, 1)], reduce=guarded), "in.txt")


async def test_steps_at_once_each_get_their_own_closure(cluster):
    write({"in.txt": "a\n"})
    repeat = functools.cache(lambda line, times: [line * times])
    jobs = [mr.Job(map=functools.partial(repeat, times=times)) for times in range(1, 7)]
    results = await asyncio.gather(*(cluster.run(job, "in.txt") for job in jobs))
    assert [list(result.records()) for result in results] == [["a" * times] for times in range(1, 7)]
