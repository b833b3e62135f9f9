"""What a cache reuses and what it runs again, with the answer of a run without it as the oracle."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import duckdb
import pytest

import asyncmr as mr
from asyncmr.storage.cache import CacheFolder
from tests.fleet import command, wait_until
from tests.user import write

NOTING = """
import os
def note(what):
    with open({log!r}, "a") as log:
        log.write(what + "\\n")
"""
PIPELINE = """
def clean(line):
    note("clean " + os.path.basename(mr.current_task().path))
    mr.increment("lines")
    number, word = line.split()
    return {"number": int(number), "word": word}

def export(row):
    note("export")
    return row | {"shout": row["word"].upper()}

def pipeline(inputs):
    good, small = mr.read(inputs).map(clean).split(lambda row: row["number"] > 10)
    return {
        "kept": good.distinct("word").sort("word").map(export).to(mr.parquet()),
        "small": small.to(mr.jsonl()),
    }
"""
JOB = """
def pairs(line):
    note("map " + os.path.basename(mr.current_task().path))
    number, word = line.split()
    yield word, int(number)

def joined(word, numbers):
    note("reduce")
    yield word, " ".join(map(str, numbers))

job = mr.Job(map=pairs, reduce=joined, partition=PARTITION)
"""


def add_files(*names):
    for name in names:
        chance = random.Random(name)
        write({f"in/{name}": "".join(f"{chance.randrange(99)} w{chance.randrange(40)}\n" for _ in range(30))})


def contents(output):
    """The records of each output in order, and the counters."""
    found = {}
    for receipt in Path(output).rglob("_SUCCESS"):
        parts = [receipt.parent / entry["name"] for entry in json.loads(receipt.read_text())["files"]]
        records = [
            record
            for part in parts
            for record in (
                duckdb.read_parquet(str(part)).fetchall()
                if part.suffix == ".parquet"
                else part.read_text().splitlines()
            )
        ]
        found[str(receipt.parent.relative_to(output))] = records, json.loads(receipt.read_text())["counters"]
    return found


class Runs:
    def __init__(self, call):
        self._call, self._log = call, Path("calls").absolute()

    def define(self, code):
        write({"job.py": NOTING.format(log=str(self._log)) + code})

    def calls(self):
        """Since the last time, by what was noted."""
        noted = Counter(self._log.read_text().splitlines() if self._log.exists() else ())
        self._log.unlink(missing_ok=True)
        return noted

    def attempt(self, *flags, inputs=("in",), cache="cache"):
        return self._call("run", "job.py", *inputs, "-o", "out", "--overwrite", "--cache", cache, *flags)

    def cached(self, *flags, same=(), in_order=True, **keywords):
        """Runs with the cache and without; returns what the first has called, and has said."""
        code, said = self.attempt(*flags, *same, **keywords)
        assert code == 0, said
        noted = self.calls()
        assert self._call("run", "job.py", "in", "-o", "fresh", "--overwrite", "--sequential", *same)[0] == 0
        self.calls()
        found, expected = contents("out"), contents("fresh")
        if not in_order:
            found, expected = (
                {k: (sorted(v[0]), v[1]) for k, v in each.items()} for each in (found, expected)
            )
        assert found == expected
        return set(noted), said


@pytest.fixture
def runs(call):
    add_files("a", "c", "e")
    return Runs(call)


def test_only_what_changed_runs_again_on_any_number_of_slots(runs):
    runs.define(PIPELINE)
    assert runs.cached("--slots", 2)[0] == {"clean a", "clean c", "clean e", "export"}
    called, said = runs.cached("--slots", 3)
    assert called == set() and "clean: 3 files reused" in said

    add_files("b")
    called, said = runs.cached("--sequential", "--slots", 5)
    assert called - {"export"} == {"clean b"} and "clean: 3 files reused, 1 new" in said

    runs.define(PIPELINE.replace("upper", "title").replace("shout", "title"))
    called, said = runs.cached("--slots", 1)
    assert called == {"export"} and "export: `export` changed" in said

    write({"in/c": "50 other\n"})
    os.remove("in/a")
    called, said = runs.cached("--sequential")
    assert called == {"clean c", "export"} and "2 files reused, 1 changed" in said


@pytest.mark.long
@pytest.mark.parametrize("partition", ["None", "mr.by_range", "lambda key, reducers: len(key) % reducers"])
def test_maps_are_reused_at_any_number_of_reducers(runs, partition):
    runs.define(JOB.replace("PARTITION", partition))
    runs.cached("--sequential", same=("--reducers", 3), in_order=False)
    for reducers in (5, 1, 2):
        _, said = runs.cached("--sequential", same=("--reducers", reducers), in_order=False)
        assert "map: 3 files reused" in said
    assert runs.cached("--sequential", same=("--reducers", 2), in_order=False)[0] == set()


def test_files_that_a_shell_lists_one_by_one_are_reused(runs):
    runs.define(PIPELINE)
    runs.cached("--sequential", inputs=["in/a", "in/c", "in/e"])
    add_files("b")
    called, _ = runs.cached("--sequential", inputs=["in/a", "in/b", "in/c", "in/e"])
    assert called - {"export"} == {"clean b"}


@pytest.mark.long
def test_a_large_file_keeps_its_tasks_and_small_ones_their_groups(runs, monkeypatch):
    monkeypatch.setattr("asyncmr.plan.caching.grouping._MOST_GROUPS", 4)
    add_files(*(f"f{number}" for number in range(9)))
    write({"in/large": "20 word\n" * 5000})
    runs.define(PIPELINE)
    runs.cached("--sequential", "--slots", 4)
    assert len(list(Path("out/small").glob("part-*"))) == 3 + 4
    add_files("z")
    assert runs.cached("--sequential", "--slots", 7)[0] - {"export"} == {"clean z"}


def test_work_before_a_failure_is_kept(runs):
    runs.define(PIPELINE.replace('row["word"].upper()', 'row["misspelt"]'))
    assert runs.attempt("--slots", 2, "--max-attempts", 1)[0] == 1
    runs.calls()
    runs.define(PIPELINE)
    assert runs.cached("--slots", 2)[0] == {"export"}


@pytest.mark.long
def test_persist_ends_a_stage(runs):
    code = PIPELINE.partition("def pipeline")[0]
    code += (
        "def pipeline(inputs):\n    return mr.read(inputs).map(clean).persist().map(export).to(mr.jsonl())"
    )
    runs.define(code)
    runs.cached("--sequential")
    runs.define(code.replace("upper", "title"))
    assert runs.cached("--sequential")[0] == {"export"}
    add_files("b")
    assert "export: 3 tasks reused, 1 ran" in runs.cached("--sequential")[1]


@pytest.mark.long
def test_a_driver_reuses_its_steps_through_results_and_outputs(runs):
    runs.define(
        JOB.replace("PARTITION", "None")
        + """
def lengths(pair):
    note("lengths")
    yield pair[0], len(pair[1])

def copy(line):
    note("copy")
    yield line

async def main(cluster, inputs, output):
    first = await cluster.run(job, inputs)
    await cluster.run(mr.Job(map=lengths, reduce=mr.sum), first, f"{output}/lengths")
    await cluster.run(mr.Job(map=copy), f"{output}/lengths", f"{output}/copy")
"""
    )
    assert {"lengths", "copy"} < runs.cached("--sequential")[0]
    assert runs.cached("--slots", 2)[0] == set()


def test_skipped_records_and_side_files_come_back_too(runs):
    write({"in/d": "not a number\n"})
    side = '    open(mr.current_task().folder + "/seen", "a").write(line)\n'
    runs.define(JOB.replace("PARTITION", "None").replace("    yield word, int", side + "    yield word, int"))
    skipping = ("--skip-bad-records", 1)
    runs.cached("--slots", 2, same=skipping)
    skipped = Path("out/_skipped.jsonl").read_text()
    add_files("b")
    assert runs.cached("--sequential", same=skipping)[0] == {"map b", "reduce"}
    assert Path("out/_skipped.jsonl").read_text() == skipped and "ValueError" in skipped
    assert Path("out/_extra/map-00002/seen").read_text() == Path("in/c").read_text().replace("\n", "")
    code, said = runs.attempt("--sequential")
    assert code == 1 and "not a number" in said


def test_a_seeded_run_draws_what_it_draws_without_a_cache(runs):
    runs.define(
        "import random\nchance = random.Random(1)\n"
        "job = mr.Job(map=lambda line: [(note('map'), line, chance.random())[1:]])"
    )
    runs.cached("--sequential")
    assert runs.cached("--sequential")[0] == set()
    add_files("b")
    runs.cached("--sequential")


@pytest.mark.long
@pytest.mark.parametrize("harm", ["delete", "cut", "flip", "swap"])
@pytest.mark.parametrize("kind", ["entry", "data", "memo"])
def test_whatever_is_damaged_is_made_again(runs, kind, harm):
    runs.define(PIPELINE)
    runs.cached("--sequential")
    files = sorted(Path("cache").rglob(f"*.{kind}"))
    originals = [path.read_bytes() for path in files]
    for place, (path, data) in enumerate(zip(files, originals, strict=True)):
        flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
        path.write_bytes({"cut": data[: len(data) // 2], "swap": originals[place - 1]}.get(harm, flipped))
        if harm == "delete":
            path.unlink()
    runs.define(PIPELINE.replace("upper", "title"))
    assert ("clean a" in runs.cached("--sequential")[0]) == (kind != "memo")
    assert runs.cached("--sequential")[0] == set()


def test_shuffle_files_that_go_after_the_lookup_are_made_again(runs):
    """With no output in the early stages, the lookup opens none of their data."""
    code = PIPELINE.replace('"small": small.to(mr.jsonl()),', "")
    runs.define(code)
    runs.cached("--sequential")
    for path in Path("cache").rglob("*.data"):
        path.unlink()
    runs.define(code.replace("upper", "title"))
    called, said = runs.cached("--slots", 2)
    assert "clean a" in called and "damaged or missing in the cache" in said


@pytest.mark.long
def test_runs_share_a_cache_while_it_is_pruned(runs):
    add_files(*(f"f{number}" for number in range(30)))
    runs.define(PIPELINE)
    runs.cached("--sequential")
    flags = ("--cache", "cache", "--slots")
    both = [subprocess.Popen(command("run", "job.py", "in", "-o", f"out{n}", *flags, n)) for n in (1, 2, 3)]
    deleted, chance = [], random.Random(0)

    def ended():
        deleted.extend(CacheFolder(os.path.abspath("cache")).prune(chance.choice([0, 50_000, 200_000])))
        return all(each.poll() is not None for each in both)

    wait_until(ended)
    assert [each.returncode for each in both] == [0, 0, 0] and deleted
    assert contents("out1") == contents("out2") == contents("out3") == contents("fresh")


def test_a_cache_in_an_object_store(runs, s3_folder, call):
    runs.define(PIPELINE)
    runs.cached("--sequential", cache=s3_folder)
    add_files("b")
    assert runs.cached("--sequential", cache=s3_folder)[0] - {"export"} == {"clean b"}
    assert runs.cached("--sequential", cache=s3_folder)[0] == set()
    assert "holds the work of 0 tasks" in call("cache", s3_folder, "--prune", "0")[1]


async def test_an_action_on_a_cluster_reuses_the_stages_of_another(cluster, here):
    add_files("a", "b")
    log = str(here / "calls")

    def word(line):
        with open(log, "a") as file:
            file.write(".")
        return line.split()[1]

    counts = mr.read("in").map(word).group_by().count()
    expected = Counter(line.split()[1] for path in Path("in").iterdir() for line in path.open())
    assert dict((await cluster.compute(counts, cache="cache")).records()) == expected
    lengths = await cluster.compute(counts.map(len), cache="cache", reducers=3)
    assert list(lengths.records()) == [2] * len(expected)
    assert len(Path(log).read_text()) == 60


def test_pruning_keeps_what_was_used_last_and_what_is_not_the_caches(runs, call):
    runs.define(PIPELINE)
    runs.cached("--sequential")
    size_bytes = sum(path.stat().st_size for path in Path("cache/v1").iterdir())
    runs.define(PIPELINE.replace("int(number)", "2 * int(number)"))
    runs.cached("--sequential")
    runs.define(PIPELINE)
    runs.cached("--sequential")
    write({"cache/v1/notes.txt": "mine"})
    code, said = call("cache", "cache", "--prune", size_bytes + 3000)
    assert code == 0 and "Deleted the work of 0" not in said and "last used on" in said
    assert runs.cached("--sequential")[0] == set()
    call("cache", "cache", "--prune", "0")
    assert os.listdir("cache/v1") == ["notes.txt"]


def test_a_cache_is_private_and_apart(runs, call):
    runs.define(PIPELINE)
    runs.cached("--sequential")
    assert {os.stat(path).st_mode & 0o777 for path in ("cache", "cache/v1")} == {0o700}
    os.chmod("cache/v1", 0o777)
    for cache, problem in [
        ("cache", "other users can write"),
        ("in/cache", "inside the input"),
        ("out/cache", "inside the output"),
        ("job.py", "cannot make the cache"),
    ]:
        code, said = runs.attempt("--sequential", cache=cache)
        assert code == 2 and problem in said
    assert call("cache", "nowhere") == (2, "asyncmr: there is no cache at nowhere\n")


def test_a_cache_that_cannot_be_written_costs_only_the_reuse(runs):
    cache = os.path.abspath("cache")
    runs.define(f"import shutil\njob = mr.Job(map=lambda line: [shutil.rmtree({cache!r}, True) or line])")
    assert "some work could not be kept in" in runs.cached("--sequential")[1]


def test_too_many_bad_records_among_reused_tasks_name_a_record(runs):
    write({"in/b": "first bad line\n", "in/d": "second bad line\n"})
    runs.define(JOB.replace("PARTITION", "None"))
    assert runs.attempt("--sequential", "--skip-bad-records", 2)[0] == 0
    code, said = runs.attempt("--sequential", "--skip-bad-records", 1)
    assert code == 1 and "second bad line" in said and "ValueError" in said and "than the 1 allowed" in said


def test_a_task_that_mends_a_schema_may_read_files(runs):
    """A slot notes the reads of every task, and this one's input is no list of splits."""
    write({"setting": "read"})
    runs.define(f"""
from asyncmr.formats.parquet import Parquet

class Curious(Parquet):
    def merge_evidence(self, evidence):
        with open({os.path.abspath("setting")!r}) as file:
            note(file.read())
        return super().merge_evidence(evidence)

def pipeline(inputs):
    return mr.read(inputs).map(lambda line: {{mr.current_task().path[-1]: line}}).to(Curious())
""")
    code, said = runs.attempt("--slots", 1)
    assert code == 0 and "read" in runs.calls(), said


MODEL = """
import helping

class Model:
    def __call__(self, lines):
        note("model")
        return [Word(helping.last(line)) for line in lines]

class Word:
    def __init__(self, text):
        self.text = text

def shout(text):
    return text.upper()

def with_function(word):
    note("with_function")
    return shout, word.text

def pipeline(inputs, ending: str = ""):
    words = mr.read(inputs).map_batches(Model, format="list").shuffle()
    return words.map(with_function).shuffle().map(lambda pair: pair[0](pair[1]) + ending)
"""


@pytest.mark.long
def test_a_sequential_run_shares_all_but_records_that_hold_a_scripts_function(runs, monkeypatch):
    monkeypatch.delitem(sys.modules, "helping", raising=False)
    write({"helping.py": "import re\nSPACE = ' '\ndef last(line, n=-1): return re.split(SPACE, line)[n]\n"})
    runs.define(MODEL)
    runs.cached("--sequential")
    called, said = runs.cached("--slots", 1, same=("--ending", "!"))
    assert called == {"with_function"} and "the use of --sequential changed" in said


ACCOUNTED = """
from functools import partial

def parse(line):
    return line.split()[1]

def longest(size, word, matches):
    yield word[:size]

def pipeline(inputs, size: int = 2, first: str = "w1"):
    words = mr.read(inputs).map(parse).join(mr.items([first]), on=str, how="semi")
    return {"words": words.group_by().reduce(partial(longest, size))}
"""


@pytest.mark.long
def test_the_account_names_the_cause(runs):
    def said(*flags):
        return runs.attempt("--sequential", *flags)[1]

    runs.define(ACCOUNTED)
    said()
    assert "longest: `size` changed" in said("--size", 3)
    assert "longest: the number of its tasks changed" in said("--reducers", 2)
    assert "parse: what it is joined with changed" in said("--first", "w2")
    runs.define(ACCOUNTED.replace('{"words"', '{"all": words, "words"'))
    assert "parse: the operators changed" in said()


def test_a_drivers_new_step_is_not_compared_with_the_one_before(runs):
    runs.define("""
async def main(cluster, inputs, output):
    first = await cluster.run(mr.Job(map=lambda line: [line]), inputs)
    await cluster.run(mr.Job(map=lambda line: [line.upper()]), first, output)
""")
    assert runs.attempt("--sequential")[1].count("map: not run before") == 2


@pytest.mark.long
@pytest.mark.parametrize(("last_line", "is_reused"), [("", True), ("# It may call `total`.", False)])
def test_editing_a_reducers_script_spares_a_mapper_that_does_not_mention_it(runs, call, last_line, is_reused):
    flags = ("-o", "out", "--overwrite", "--cache", "cache", "--sequential")
    scripts = ("--include=words.sh", "--include=total.sh", "--mapper=sh words.sh", "--reducer=sh total.sh")
    for reducer in ("cat", "wc -l"):
        write({"words.sh": f"cut -d' ' -f2\n{last_line}", "total.sh": reducer})
        _, said = call("stream", "in", *flags, *scripts)
    assert ("map: 3 files reused" in said) == is_reused and "reduce: the file `total.sh` changed" in said
    assert contents("out")["."][0] == ["90"]
