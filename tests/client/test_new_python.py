"""What Python 3.14 and 3.15 bring to job files."""

import subprocess
import sys
from itertools import permutations

import pytest

import asyncmr as mr
from tests.fleet import asyncmr, output_lines
from tests.user import write

needs_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

ANNOTATED = """
    import dataclasses, functools, typing

    if typing.TYPE_CHECKING:
        from nowhere import Frame

    type Frames = list[Frame]

    @dataclasses.dataclass(frozen=True)
    class Key:
        word: str
        frame: Frame | None = None

    @dataclasses.dataclass(slots=True)
    class Box[T: Frame]:
        item: T
        frames: Frames = None

        def open(self) -> Frame:
            return self.item

    class Pair(typing.NamedTuple):
        word: str
        frame: Frame = None

    class Row(typing.TypedDict):
        word: Frame

    class Settings:
        size: int

    @functools.cache
    def same[T](item: T, frames: Frames = None) -> T:
        return item

    def words(line: str) -> Frame:
        assert typing.get_type_hints(Settings) == {"size": int}
        for word in line.split():
            yield Key(same(Box[str](Pair(Row(word=word)["word"]).word).open())), 1

    def total(key: Key, counts: Frame):
        yield key.word, sum(counts)
"""
ENTRIES = {
    "job": """
    def job(unused: int = 1) -> Frame:
        return mr.Job(map=words, reduce=total)
    """,
    "pipeline": """
    def pipeline(inputs: list[Frame]) -> Frame:
        return mr.read(inputs).flat_map(words).group_by(0).reduce(total, value=1)
    """,
    "main": """
    async def main(cluster: Frame, inputs: Frames, output):
        await cluster.run(mr.Job(map=words, reduce=total), inputs, output)
    """,
}


@pytest.fixture
def run(call, running, monkeypatch):
    """Runs job.py on workers that cannot import it, and gives the output's lines."""
    monkeypatch.setenv("ASYNCMR_TOKEN", running.env["ASYNCMR_TOKEN"])

    def run(source, *flags):
        write({"job.py": source, "in": "a b\nb\n"})
        code, printed = call("run", "job.py", "in", "-o", "out", "--master", running.url, *flags)
        assert code == 0, printed
        return sorted(output_lines("out"))

    return run


@pytest.mark.parametrize("entry", ENTRIES)
def test_annotations_may_name_what_only_a_type_checker_imports(run, entry):
    assert run(ANNOTATED + ENTRIES[entry]) == ["a\t1", "b\t2"]


def test_a_flag_is_parsed_by_what_its_alias_stands_for(run):
    source = """
        type Size = int
        type Sizes = tuple[Size, ...] | None

        def pipeline(inputs, size: Size, sizes: Sizes = None):
            return mr.read(inputs).limit(1).map(lambda _: repr((size, sizes)))
    """
    assert run(source, "--size", 1, "--sizes", 2, 3) == ["(1, (2, 3))"]


@pytest.mark.parametrize("kind", ["Frame", "'Frame'", "list[Frame]", "Frame | None", "Alias"])
def test_a_flag_of_an_undefined_type_is_refused(call, kind):
    write({"job.py": f"type Alias = Frame\ndef job(size: {kind} = None): ..."})
    code, printed = call("run", "job.py", "in", "-o", "out")
    assert code == 2
    assert "parameter size in job.py: name 'Frame' is not defined" in printed


@pytest.mark.long
@pytest.mark.parametrize("name", ["job.py", "my-job.py", "csv.py"])
def test_drivers_and_tasks_may_use_a_process_pool(here, name):
    source = """
        import dataclasses, multiprocessing

        @dataclasses.dataclass
        class Word:
            text: str

        def twice(word):
            return Word(word.text * 2)

        def doubled(text):
            with multiprocessing.Pool(1) as pool:
                return pool.apply_async(twice, [Word(text)]).get(60).text

        async def main(cluster, inputs, output):
            end = doubled("!")
            await cluster.run(mr.Job(map=lambda line: [doubled(line) + end]), inputs, output)
    """
    write({name: source, "in": "a\n"})
    done = asyncmr("run", name, "in", "-o", "out")
    assert done.returncode == 0, done.stderr
    assert output_lines("out") == ["aa!!"]


LAZY = """
    lazy import loud
    lazy import not_installed
    lazy import xml.dom.minidom
    lazy from fractions import Fraction
    lazy from loud import shout

    def words(line):
        tag = xml.dom.minidom.parseString("<x/>").firstChild.tagName
        return [f"{shout(word)} {loud.shout(tag)} {Fraction(2, 4)}" for word in line.split()]
"""
LAZY_MODULES = {
    "loud.py": "lazy from marks import MARK\ndef shout(text): return text.upper() + MARK",
    "marks.py": "MARK = '!'",
}
SHOUTED = ["A! X! 1/2", "B! X! 1/2", "B! X! 1/2"]


@needs_3_15
def test_a_job_file_may_import_lazily(run):
    write(LAZY_MODULES)
    assert run(LAZY + "    job = mr.Job(map=words)") == SHOUTED


@needs_3_15
def test_a_lazy_import_that_is_missing_is_named(run):
    with pytest.raises(AssertionError, match="cannot import not_installed: install"):
        run("lazy import not_installed\njob = mr.Job(map=lambda line: not_installed.split(line))")


@needs_3_15
def test_a_script_may_import_lazily(here):
    script = LAZY + "    print(mr.items(['a b', 'b']).flat_map(words).collect())"
    write(LAZY_MODULES | {"script.py": script})
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == f"{SHOUTED}\n", done.stderr


@needs_3_15
def test_frozendicts_are_one_key_when_they_are_equal():
    frozen = frozendict  # noqa: F821
    keys = [frozen(items) for items in permutations({"a": 1, "b": frozen(c=None), 3: 4}.items())]
    keys += [frozen(a=1), frozen(a=1.0), frozen(a=2), frozen(), frozenset({("a", 1)})]
    counted = mr.testing.run(mr.Job(map=lambda key: [(key, 1)], reduce=mr.count), keys)
    assert dict(counted) == {key: keys.count(key) for key in keys}
    assert len(counted) == len(set(keys))
    with pytest.raises(mr.JobFailed, match="of type list, which cannot be a key"):
        mr.testing.run(mr.Job(map=lambda key: [(frozen(a=[]), 1)], reduce=mr.count), [1])
    with pytest.raises(mr.JobFailed, match="returned the bare frozendict"):
        mr.testing.run(mr.Job(map=lambda key: frozen(a=1)), [1])


@needs_3_15
async def test_a_frozendict_is_a_value_and_a_row(cluster):
    rows = [frozendict(word=word, inner=frozendict(size=1)) for word in "aba"]  # noqa: F821
    distinct = mr.items([*rows, dict(rows[0])]).distinct().sort("word")
    assert repr(list((await cluster.compute(distinct)).records())) == repr(rows[:2])
    for writer in (mr.parquet(), mr.jsonl()):
        written = await cluster.compute(mr.items(rows).to(writer), writer.extension[1:])
        assert list(written.records()) == rows


@needs_3_15
def test_a_task_opens_files_as_utf_8_in_any_locale(here):
    source = "job = mr.Job(map=lambda name: [open(name).read()])"
    write({"job.py": source, "in": f"{here}/text\n", "text": "é"})
    done = asyncmr("run", "job.py", "in", "-o", "out", env={"LC_ALL": "C"})
    assert done.returncode == 0, done.stderr
    assert output_lines("out") == ["é"]
