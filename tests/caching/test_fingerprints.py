"""Which edits change which stages' fingerprints."""

import decimal
import json
import os
import pickle
import random
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.client.fingerprint import values
from asyncmr.client.shipping import Shipper
from asyncmr.plan.result import Result
from asyncmr.process.inherited import randomness
from tests.caching import fingerprinting
from tests.caching.fingerprinting import fingerprints, job_file, plan_for, take
from tests.user import write

JOB = """
import functools, json, math, re
from dataclasses import dataclass
import helpers, late
from helpers import clean
from shapes import area

LIMIT = 3
STOP = {"a", "the", "of", "and"}
TABLE = {number: [str(number)] for number in range(1000)}
UNUSED = 1
INPUTS = ["in"]
OUTPUT = "out"
INCLUDE = ["words.txt", "weights.txt"]

@dataclass
class Word:
    text: str
    WEIGHT = 2

    def score(self):
        return len(self.text) * self.WEIGHT

def scaled(factor):
    return lambda number: number * factor

double = scaled(2)
words = mr.per_slot(lambda: open("words.txt").read())

@functools.cache
def stem(word, ending="s"):
    class Inner:
        size = 1000
    return word.removesuffix(ending) if word in {"cats", "dogs", "eels"} else word

def neighbour():
    return 1

def mapper(line, flag):
    for word in clean(line).split():
        if len(word) > LIMIT and word not in STOP and word not in words() and TABLE:
            yield stem(word), (Word(word), double(helpers.size(word)), area.of(1))

def reducer(key, values):
    yield key, late.total(values), open("weights.txt").name

job = mr.Job(
    map=functools.partial(mapper, flag=True),
    reduce=reducer,
    read=mr.lines(),
    write=mr.tsv(),
    reducers=2,
    name="first",
)
"""
FILES = {
    "job.py": JOB,
    "helpers.py": '''
        """Helpers."""
        import re
        from deep import depth

        SPACES = re.compile(" +")
        OTHER = 5
        REGISTRY = {}
        REGISTRY["size"] = 1

        def clean(line):
            return SPACES.sub(" ", line)

        def size(word):
            return len(word) + depth() + REGISTRY["size"]

        def spare():
            return OTHER

        if __name__ == "__main__":
            print("alone")
        ''',
    "deep.py": "def depth():\n    import deeper\n    return deeper.DEPTH\n",
    "deeper.py": "DEPTH = 7\n",
    "late.py": "def total(values):\n    return len(list(values)) + 10\n",
    "shapes/__init__.py": "",
    "shapes/area.py": "from .units import UNIT\ndef of(side):\n    return side * UNIT\n",
    "shapes/units.py": "UNIT = 11\nSPARE = 12\n",
    "shapes/unused.py": "NOTHING = 13\n",
    "shapes/table.bin": "14",
    "words.txt": "one",
    "weights.txt": "two",
    "in/a.txt": "a",
    "in/b.txt": "b",
}

# The file, its old and new text, and the parts that change for the map and for the reduce.
JOB_EDITS = [
    ("job.py", "LIMIT = 3", "\n" * 300 + "# A comment.\nLIMIT = 3", [], []),
    ("job.py", "    for word in clean", "    # A comment.\n\n    for word in clean", [], []),
    ("job.py", "return 1", "return 2", [], []),
    ("job.py", "UNUSED = 1", "UNUSED = 2", [], []),
    ("job.py", '"a", "the", "of", "and"', '"and", "of", "the", "a"', [], []),
    ("job.py", '["in"]', '["in/b.txt", "in/a.txt", "in"]', [], []),
    ("job.py", '"out"', '"elsewhere"', [], []),
    ("job.py", "reducers=2", "reducers=9", [], []),
    ("job.py", '"first"', '"second"', [], []),
    ("job.py", "LIMIT = 3", "LIMIT = 4", ["`LIMIT`"], []),
    ("job.py", "LIMIT = 3", "LIMIT = 3.0", ["`LIMIT`"], []),
    ("job.py", '"of", ', "", ["`STOP`"], []),
    ("job.py", "[str(number)]", "(str(number),)", ["`TABLE`"], []),
    ("job.py", "scaled(2)", "scaled(3)", ["`factor`"], []),
    ("job.py", 'ending="s"', 'ending="es"', ["`stem`"], []),
    ("job.py", "size = 1000", "size = 1001", ["`stem`"], []),
    ("job.py", '"eels"', '"owls"', ["`stem`"], []),
    ("job.py", "flag=True", "flag=1", ["`flag`"], []),
    ("job.py", "> LIMIT", ">= LIMIT", ["`mapper`"], []),
    ("job.py", "WEIGHT = 2", "WEIGHT = 3", ["`Word`"], ["`Word`"]),
    ("job.py", "* self.WEIGHT", "+ self.WEIGHT", ["`Word`"], ["`Word`"]),
    ("job.py", "yield key,", "yield key, 1,", [], ["`reducer`"]),
    ("job.py", "mr.tsv()", "mr.jsonl()", [], ["the writer"]),
    ("job.py", "mr.lines()", 'mr.lines(encoding="latin-1")', ["the reader"], []),
    ("job.py", "reducers=2", "sort_values=True", [], ["the job"]),
    ("job.py", "reducers=2", "combine=mr.max", ["the job"], []),
    ("helpers.py", "OTHER = 5", "# A comment.\n        import json\n        OTHER = 6", [], []),
    ("helpers.py", "return OTHER", "return -OTHER", [], []),
    ("helpers.py", "Helpers.", "Some helpers.", [], []),
    ("helpers.py", '"alone"', '"by itself"', [], []),
    ("helpers.py", '" +"', '" *"', ["`helpers.SPACES`"], []),
    ("helpers.py", "len(word) +", "len(word) -", ["`helpers.size`"], []),
    ("helpers.py", '"] = 1', '"] = 2', ["the module `helpers`"], []),
    ("deeper.py", "7", "8", ["`deeper.DEPTH`"], ["`deeper.DEPTH`"]),
    ("late.py", "10", "20", [], ["`late.total`"]),
    ("shapes/units.py", "11", "21", ["`shapes.units.UNIT`"], []),
    ("shapes/units.py", "12", "22", [], []),
    ("shapes/unused.py", "13", "23", [], []),
    ("shapes/table.bin", "14", "24", ["the file `shapes/table.bin`"], []),
    ("words.txt", "one", "three", ["the file `words.txt`"], []),
    ("weights.txt", "two", "four", [], ["the file `weights.txt`"]),
]


def forget_seeds():
    """As in a new process."""
    random.seed()
    randomness._Unseeded.state = random.getstate()


@pytest.fixture
def taken(tmp_path):
    """The fingerprints of some files, each time in a new folder."""
    numbers = count()

    def run(files, **keywords):
        forget_seeds()
        folder = tmp_path / str(next(numbers))
        write({"in/a.txt": "a"} | files, folder)
        return fingerprints(folder, **keywords)

    yield run
    forget_seeds()


def edited(files, name, old, new):
    assert old in files[name]
    return files | {name: files[name].replace(old, new, 1)}


def changes(before, after):
    """For each stage, the parts that differ."""
    found = []
    for one, other in zip(before, after, strict=False):
        found.append(sorted({name for name, _ in one.parts.items() ^ other.parts.items()}))
        assert (one.digest != other.digest) == bool(found[-1])
    return found


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    forget_seeds()
    write(FILES, folder := tmp_path_factory.mktemp("original"))
    return fingerprints(folder)


@pytest.mark.parametrize(("name", "old", "new", "of_map", "of_reduce"), JOB_EDITS)
def test_an_edit_changes_only_the_parts_that_it_touches(original, taken, name, old, new, of_map, of_reduce):
    assert changes(original, taken(edited(FILES, name, old, new))) == [of_map, of_reduce]


@pytest.mark.long
def test_fingerprints_are_the_same_in_any_process_and_folder(tmp_path):
    printed = []
    for seed in ("1", "2"):
        write(FILES, tmp_path / seed)
        command = [sys.executable, "-P", fingerprinting.__file__]
        environment = os.environ | {"PYTHONHASHSEED": seed, "OTHER": seed}
        printed.append(json.loads(subprocess.check_output(command, cwd=tmp_path / seed, env=environment)))
    assert printed[0] == printed[1] and "`Word`" in printed[0][1][1]


@pytest.mark.long
def test_asyncmrs_own_code_counts_but_not_its_place(tmp_path):
    script = "from asyncmr.process.software import own_digest; print(own_digest())"
    for name in "abc":
        shutil.copytree(Path(mr.__file__).parent, tmp_path / name / "asyncmr", copy_function=shutil.copy)
    with open(tmp_path / "c/asyncmr/units.py", "a") as file:
        file.write("MORE = 1\n")
    a, b, c = (subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / name) for name in "abc")
    assert a == b != c


def test_a_new_version_of_a_package_counts(taken, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder := tmp_path / "site-packages")
    (folder / "thing-1.0.dist-info").mkdir(parents=True)
    before = taken(files := {"job.py": "job = mr.Job(map=str.split)"})
    (folder / "thing-1.0.dist-info").rename(folder / "thing-1.1.dist-info")
    os.utime(folder, (1, 1))
    assert changes(before, taken(files)) == [["the installed packages"]]


def dataset(top, chain="mr.read('in').map(first).repartition(2).map(last)"):
    return f"def last(record): return record\n{top}\njob = {chain}"


# Each has `@` where a number is edited, and `%` for a decorator's sign.
# Then come the files, and which of two stages must change.
HIDDEN_USES = {
    "a method of a module's class": (
        dataset("from things import Thing\ndef first(line): return Thing()"),
        "class Thing:\n    def go(self): return @",
        [True, True],
    ),
    "a module's function in a record": (
        dataset("import things\ndef first(line): return things.go"),
        "def go(): return @",
        [True, True],
    ),
    "a function that a lambda in a record calls": (
        dataset("import things\ndef first(line): return lambda: things.go()"),
        "def go(): return @",
        [True, True],
    ),
    "a function among the items": (
        "import things\njob = mr.items([things.go]).repartition(2).map(lambda go: go())",
        "def go(): return @",
        [True, True],
    ),
    "a function that a dict gives out": (
        dataset("import things\nfirst = {'a': things.go}.get"),
        "def go(): return @",
        [True, True],
    ),
    "a function that is only called": (
        dataset("import things\ndef first(line): return things.go()"),
        "def go(): return @",
        [True, False],
    ),
    "a module's function as the operator's": (
        dataset("from things import first"),
        "import os\nHOME = os.getpid()\ndef first(line): return @",
        [True, False],
    ),
    "a class with a base": (
        dataset("import things\ndef first(line): return things.make()"),
        "class Base:\n    size = @\nclass Thing(Base): pass\ndef make(): return Thing()",
        [True, True],
    ),
    "a decorator that registers": (
        dataset("import things\ndef first(line): return things.ALL[0]()"),
        "ALL = []\n%ALL.append\ndef go(): return @",
        [True, True],
    ),
    "getattr of a module": (
        dataset("import things\ndef first(line): return getattr(things, line)()"),
        "def go(): return @",
        [True, True],
    ),
    "globals() in a module": (
        dataset("import things\ndef first(line): return things.pick(line)"),
        "def pick(name): return globals()[name]()\ndef go(): return @",
        [True, True],
    ),
    "globals() in the script": (
        dataset("SIZE = @\ndef first(line): return globals()[line]"),
        "",
        [True, True],
    ),
    "an import by name": (
        dataset("import importlib\nINCLUDE = ['things.py']\nfirst = importlib.import_module"),
        "SIZE = @",
        [True, True],
    ),
    "an import of all names": (
        dataset("from other import first"),
        "SIZE = @",
        [True, True],
    ),
    "a module's __getattr__": (
        dataset("import things\ndef first(line): return things.anything"),
        "def __getattr__(name): return @",
        [True, True],
    ),
    "a name that is set twice": (
        dataset("from things import first"),
        "SIZE = 0\nif True:\n    SIZE = @\ndef first(line): return SIZE",
        [True, True],
    ),
    "a global that cannot travel": (
        dataset("import threading\nBOX = [threading.Lock(), @]\ndef first(line): return BOX[1]"),
        "",
        [True, True],
    ),
    "an array": (
        dataset("import numpy\nBIG = numpy.full(9000, @)\ndef first(line): return BIG[0]"),
        "",
        [True, False],
    ),
    "an attribute of a function": (
        dataset("def first(line): return first.size\nfirst.size = @"),
        "",
        [True, True],
    ),
    "a bound method": (
        dataset(
            "class Adder:\n    def add(self, line): return self.by\nit = Adder()\nit.by = @\nfirst = it.add"
        ),
        "",
        [True, False],
    ),
    "a value that holds itself": (
        dataset("LOOP = [@] * 300\nLOOP.append(LOOP)\ndef first(line): return LOOP[0]"),
        "",
        [True, False],
    ),
    "a member of an enum": (
        dataset("import enum\nclass Size(enum.Enum):\n    BIG = @\ndef first(line): return Size.BIG"),
        "",
        [True, True],
    ),
    "a pickle that a task loads": (
        "import pickle\nclass Model:\n    size = @\n"
        "job = mr.read('in').map(pickle.loads).repartition(2).map(lambda it: Model())",
        "",
        [True, True],
    ),
    "a class of the items": (
        "class Thing:\n    size = @\njob = mr.items([Thing()]).map(lambda it: it).repartition(2).map(str)",
        "",
        [True, True],
    ),
    "a value in depends_on": (
        dataset("", "mr.read('in').map(str).repartition(2).map(last, depends_on=@)"),
        "",
        [False, True],
    ),
    "a file in depends_on": (
        dataset("", "mr.read('in').map(str, depends_on=['things.py']).repartition(2).map(last)"),
        "@",
        [True, False],
    ),
    "a glob in depends_on": (
        dataset("", "mr.read('in').distinct(last, depends_on='th*.py')"),
        "@",
        [True, False],
    ),
    "a job's depends_on": (
        "job = mr.Job(map=str.split, reduce=mr.values, depends_on='things.py')",
        "@",
        [True, True],
    ),
    "an applied job's depends_on": (
        "job = mr.read('in').apply(mr.Job(map=str.split, reduce=mr.sum, depends_on=@))",
        "",
        [True, False],
    ),
    "a script that a subprocess may run": (
        dataset("import os\nINCLUDE = ['things.py']\nfirst = os.system\ndef last(it): 'things.py'"),
        "@",
        [True, True],
    ),
    "an included file that nobody names": (
        dataset("INCLUDE = ['things.py']\ndef first(line): pass"),
        "@",
        [True, True],
    ),
    "a setting of the process": (
        "import decimal\ndecimal.getcontext().prec = 3@\njob = mr.Job(map=str.split, reduce=mr.sum)",
        "",
        [True, True],
    ),
    "a seed that is used": (
        dataset("import random\nrandom.seed(@)\ndef first(line): return random.random()"),
        "",
        [True, False],
    ),
    "a generator's seed": (
        dataset("import random\nDICE = random.Random(@)\ndef first(line): return DICE.random()"),
        "",
        [True, False],
    ),
    "the seed of a module's generator": (
        dataset("import things\nthings.DICE.seed(@)\nfrom things import first"),
        "import random\nDICE = random.Random()\ndef first(line): return DICE.random()",
        [True, True],
    ),
}


@pytest.mark.parametrize("use", HIDDEN_USES)
def test_what_a_stage_reaches_in_a_roundabout_way_counts(taken, use):
    job, things, expected = HIDDEN_USES[use]
    other = "from things import *\ndef first(line): return SIZE"
    with decimal.localcontext():
        one, same, two = (
            taken({name: text.replace("@", number).replace("%", "@") for name, text in files.items()})
            for files in [{"job.py": job, "things.py": things, "other.py": other}]
            for number in "112"
        )
    assert one == same
    changed = list(map(bool, changes(one, two)))
    assert [changed[0], changed[-1]] == expected


def test_swapping_two_lambdas_counts(taken):
    job = "a, b = (lambda x: x + 1), (lambda x: x * 2)\njob = mr.Job(map=lambda line: [a(b(line))])"
    assert taken({"job.py": job})[0].digest != taken({"job.py": job.replace("a, b", "b, a")})[0].digest


def test_a_built_in_reducer_counts_for_the_maps(taken):
    before, after = (
        taken({"job.py": f"job = mr.Job(map=str.split, reduce=mr.{name})"}) for name in ("min", "max")
    )
    assert changes(before, after) == [["the job"], ["the job"]]


def test_later_operators_and_other_outputs_leave_a_stage_alone(taken):
    counts = "mr.read('in').flat_map(str.split).group_by().count()"
    before = taken({"job.py": f"job = {{'b': {counts}}}"})
    longer = taken({"job.py": f"\n\njob = {{'b': {counts}.sort(1).limit(3).to(mr.csv())}}"})
    wider = taken({"job.py": f"job = {{'a': mr.read('in').map(len), 'b': {counts}}}"})
    assert before[0] == longer[0] and before == wider[1:]


def test_the_choice_of_partitions_and_the_items_do_not_count(taken):
    table = {"t/day=1/a.csv": "a\n1\n", "t/day=2/a.csv": "a\n2\n"}
    one, two = (
        taken(table | {"job.py": f"job = mr.read('t', mr.csv(where={{'day': {day}}}))"}) for day in "12"
    )
    assert one == two
    assert taken({"job.py": "job = mr.items([1]).map(str)"}) == taken(
        {"job.py": "job = mr.items([2, 3]).map(str)"}
    )


def test_each_feed_has_a_digest_of_its_own(taken):
    job = "f, g = (lambda it: [1]), (lambda it: [2])\njob = mr.Job()\n"
    job += "INPUTS = [mr.Input('in', map=it) for it in {}]"
    (one,), (two,) = (taken({"job.py": job.format(maps)}) for maps in ("(f, g, f)", "(f, g, g)"))
    assert one.digest == two.digest and one.feeds[:4] == two.feeds[:4]
    assert one.feeds[4:] == one.feeds[:2] != two.feeds[4:]


def test_only_a_stage_that_may_draw_from_a_seeded_generator_is_seeded(taken):
    job = dataset("import random\ndef first(line): return random.random()")
    assert not any(each.is_seeded for each in taken({"job.py": job}))
    seeded = taken({"job.py": job + "\nrandom.seed(1)"})
    assert seeded[0].is_seeded and not seeded[-1].is_seeded


def test_an_operator_or_a_job_opts_out(taken):
    stages = taken({"job.py": dataset("", "mr.read('in').repartition(2).filter(last, cache=False)")})
    assert [each.opted_out for each in stages] == [""] * (len(stages) - 1) + ["filter(last)"]
    assert taken({"job.py": "job = mr.Job(map=str.split, cache=False)"})[0].opted_out == "the job"
    assert taken({"job.py": "job = mr.read('in').group_by(len, cache=False).count()"})[0].opted_out


def test_bad_keywords_are_refused(taken):
    with pytest.raises(mr.UsageError, match="True or False"):
        mr.items([1]).map(str, cache="folder")
    with pytest.raises(mr.UsageError, match="True or False"):
        mr.Job(cache="folder")
    with pytest.raises(TypeError, match="unexpected keyword argument 'cahce'"):
        mr.items([1]).group_by(cahce=False)
    with pytest.raises(mr.UsageError, match="no such file"):
        taken({"job.py": "import pathlib\njob = mr.Job(depends_on=pathlib.Path('gone'))"})


def test_a_sequential_run_sees_what_the_script_did_to_a_module(taken):
    files = {"things.py": "SIZE = 0\nclass Box:\n    size = 0\ndef first(line): return SIZE, Box.size"}
    for target in ("things.SIZE", "things.Box.size", "things.first.size"):
        job = f"import things\n{target} = {{}}\njob = mr.Job(map=things.first)"
        one, same, two = (taken(files | {"job.py": job.format(size)}, in_process=True) for size in "112")
        assert one == same != two


@pytest.mark.parametrize("first_has_a_cache", [True, False])
def test_the_classes_of_an_earlier_step_count_for_those_that_read_its_result(tmp_path, first_has_a_cache):
    job = """
        class Thing:
            def go(self): return {}
        first = mr.Job(map=lambda line: [Thing()])
        second = mr.Job(map=lambda thing: [thing.go()])
        """
    found = []
    for number in "12":
        write({"job.py": job.format(number)}, tmp_path / number)
        with job_file(tmp_path / number) as module:
            shipper, plan = Shipper("job"), plan_for(module.first)
            take(shipper, plan) if first_has_a_cache else shipper.pack(plan.program, ())
            result = Result("earlier", {}, number, mr.pairs())
            found.append([take(shipper, plan_for(module.second, [each]))[0] for each in (result, "in")])
    assert changes(*found) == [["`Thing`"], []]


@pytest.mark.long
def test_a_large_value_is_hashed_once_for_a_thousand_stages(tmp_path, monkeypatch):
    job = """
        TABLE = {number: str(number) for number in range(100_000)}
        job = mr.items([1])
        for step in range(500):
            job = job.map(lambda it, step=step: TABLE[it + step]).repartition(2)
        """
    write({"job.py": job}, tmp_path)
    hashed, real = [], values.plain_digest
    monkeypatch.setattr(values, "plain_digest", lambda value: hashed.append(len(value)) or real(value))
    stages = fingerprints(tmp_path)
    assert len(stages) >= 500 and hashed == [100_000] and len(pickle.dumps(stages[-1])) < 2000


@pytest.mark.parametrize(
    "source",
    [
        "def first(line): return line + '{}'",
        "def first(line, end='{}'): return line + end",
        "END = '{}'\ndef first(line): return line + END",
        "import functools\n@functools.cache\ndef first(line): return line + '{}'",
        "class Box:\n    @staticmethod\n    def end(): return '{}'\ndef first(line): return Box.end()",
    ],
)
def test_a_sequential_run_counts_the_code_that_was_imported_before_an_edit(tmp_path, source):
    found = []
    for imported in ("old", "new"):
        job = "import things\njob = mr.Job(map=things.first)"
        write({"things.py": source.format(imported), "job.py": job}, folder := tmp_path / imported)
        with job_file(folder) as module:
            write({"things.py": source.format("new")}, folder)
            found.append(take(Shipper("job"), plan_for(module.job), in_process=True)[0].digest)
    assert found[0] != found[1]
