"""After each of a series of random edits, a cached run equals a fresh one, and ran only what it had to."""

import fcntl
import os
import random
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.caching.test_reuse import contents
from tests.fleet import command, wait_until
from tests.user import write

# Each name in angle brackets is a number that an edit raises.
FILES = {
    "job.py": """
        <blank lines>
        import fcntl, functools, os
        from dataclasses import dataclass
        import early, late

        SMALLEST = <early constant>
        BONUS = <late constant>

        def note(what):
            with open("../calls", "a") as log:
                print(what, file=log, flush=True)
            if what == "export":
                with open("../gate", "a") as gate:
                    fcntl.flock(gate, fcntl.LOCK_SH)

        def number_in(path):
            with open(path) as file:
                return int(file.read())

        def neighbour():
            return <neighbour>

        @dataclass
        class Word:
            text: str
            number: int
            WEIGHT = <class attribute>

            def score(self):
                return self.number * self.WEIGHT + <method>

        offset = mr.per_slot(lambda: number_in("side/offset"))

        @functools.cache
        def label():
            return number_in("side/label") + len(os.listdir("side/folder"))

        def clean(line, shift):
            name = os.path.basename(mr.current_task().path)
            note("clean " + name)
            number, word = line.split()
            mr.increment("lines", <counter>)
            extra = number_in("side/of-" + name) if os.path.exists("side/of-" + name) else 0
            extra += offset() + shift + SMALLEST + <early function>
            return word, Word(word, early.scale(int(number)) + extra)

        def export(word, pairs, tail):
            note("export")
            mr.increment("words")
            scores = [each.score() for _, each in pairs]
            yield word, scores, late.total(scores), BONUS, label(), tail, os.environ["UNIT"], <late function>

        def pipeline(inputs, shift: int = 0, tail: int = 0):
            words = mr.read(inputs).map(functools.partial(clean, shift=shift))
            return <persist>.group_by(0).reduce(functools.partial(export, tail=tail)).to(mr.jsonl())
        """,
    "early.py": """
        FACTOR = <early module's constant>
        def scale(number):
            return number * FACTOR + <early module's function>
        def spare():
            return <module's neighbour>
        """,
    "late.py": "def total(scores):\n    return sum(scores) + <late module>\n",
    "side/offset": "<early file>",
    "side/label": "<late file>",
}
EARLY = ["early constant", "early function", "early module's constant", "early module's function"]
EARLY += ["early file", "early parameter", "counter", "class attribute", "method"]
LATE = ["late constant", "late function", "late module", "late file", "late parameter", "variable", "folder"]
HARMLESS = ["blank lines", "neighbour", "module's neighbour", "nothing"]
ON_FILES = ["add", "remove", "change", "rename", "side file"]
EDITS = [*EARLY, *LATE, *HARMLESS, *ON_FILES, "kill", "damage"]
SEED = int(os.environ.get("SEED", 0))


class Project:
    """`to_clean` are the files that the next run must read, and `in_doubt` those that it may."""

    def __init__(self, call, monkeypatch, seed, is_sequential):
        self._call, self._monkeypatch, self.chance = call, monkeypatch, random.Random(seed)
        self._is_sequential, self._persists = is_sequential, seed % 3 == 2
        self._numbers, self._names = Counter(), (f"f{number * 37 % 101}" for number in range(101))
        self.to_clean, self.in_doubt, self.must_export, self.may_export = set(), set(), True, True
        Path("side/folder").mkdir(parents=True)
        for _ in range(4):
            self._fill(next(self._names))

    @property
    def inputs(self):
        return sorted(os.listdir("in"))

    def edit(self, what):
        name = self.chance.choice(self.inputs)
        self._numbers[what] += 1
        self.may_export |= what not in HARMLESS
        self.must_export |= what in LATE or what in ("class attribute", "method")
        if what in EARLY:
            self.to_clean |= set(self.inputs)
        match what:
            case "add":
                self._fill(next(self._names))
            case "change":
                self._fill(name)
            case "remove" if len(self.inputs) > 2:
                os.remove(f"in/{name}")
            case "rename":
                os.rename(f"in/{name}", f"in/{(new := next(self._names))}")
                self.to_clean.add(new)
            case "side file":
                write({f"side/of-{name}": str(self._numbers[what])})
                self.to_clean.add(name)
            case "folder":
                write({f"side/folder/{self._numbers[what]}": ""})
            case "damage":
                self._damage()
            case "kill":
                self._kill()

    def _fill(self, name):
        lines = (f"{self.chance.randrange(10**6)} w{self.chance.randrange(9)}\n" for _ in range(12))
        write({f"in/{name}": "".join(lines)})
        self.to_clean.add(name)

    def _damage(self):
        files = sorted(path for path in Path("../cache").rglob("*") if path.is_file())
        for path in self.chance.sample(files, len(files) // 3 + 1):
            data, at = path.read_bytes(), self.chance.randrange(path.stat().st_size or 1)
            flipped = data[:at] + bytes(byte ^ 4 for byte in data[at : at + 1]) + data[at + 1 :]
            path.write_bytes(self.chance.choice([data[:at], flipped]))
            if self.chance.random() < 0.3:
                path.unlink()
        self.in_doubt |= set(self.inputs)

    def _kill(self):
        """With a new file read and the last stage begun. No file is then read again."""
        self.edit("add")
        self.edit("late function")
        with open("../gate", "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            with subprocess.Popen(command(*self._arguments(cached=True)), start_new_session=True) as run:
                try:
                    wait_until(lambda: run.poll() is not None or "export" in Path("../calls").read_text())
                finally:
                    run.kill()
        assert run.returncode == -signal.SIGKILL
        self._check_cleaned(self._calls())

    def _arguments(self, cached):
        """This also writes the files as they now are."""
        values = {name: str(self._numbers[name] + 1) for name in EDITS}
        values["blank lines"] = "\n" * self._numbers["blank lines"]
        values["persist"] = "words.persist()" if self._persists else "words"
        for name, text in FILES.items():
            for key, value in values.items():
                text = text.replace(f"<{key}>", value)
            write({name: text})
        self._monkeypatch.setenv("UNIT", values["variable"])
        Path("../calls").write_text("")
        how = ["--sequential"] if self._is_sequential or not cached else []
        if cached:
            how += ["--cache", "../cache", "--slots", self.chance.randint(1, 2)]
        parameters = ["--shift", values["early parameter"], "--tail", values["late parameter"]]
        return [
            "run",
            "job.py",
            "in",
            "-o",
            "../out" if cached else "../fresh",
            "--overwrite",
            *parameters,
            *how,
        ]

    def _calls(self):
        return set(Path("../calls").read_text().splitlines())

    def _check_cleaned(self, calls, said=""):
        cleaned = {each.removeprefix("clean ") for each in calls - {"export"}}
        assert self.to_clean & set(self.inputs) <= cleaned <= self.to_clean | self.in_doubt, said
        self.to_clean, self.in_doubt = set(), self.in_doubt - cleaned

    def check(self):
        code, said = self._call(*self._arguments(cached=True))
        assert code == 0, said
        calls = self._calls()
        assert self._call(*self._arguments(cached=False))[0] == 0
        assert contents("../out") == contents("../fresh"), said
        self._check_cleaned(calls, said)
        assert self.must_export <= ("export" in calls) <= self.may_export, said
        self.must_export = self.may_export = False


@pytest.fixture
def project(call, monkeypatch):
    return lambda seed, is_sequential: Project(call, monkeypatch, seed, is_sequential)


def try_edits(project, edits):
    project.check()
    for done, what in enumerate(edits, 1):
        project.edit(what)
        try:
            project.check()
        except AssertionError as error:
            error.add_note(f"After the edits {edits[:done]}")
            raise


def some_of_each(chance, *groups):
    edits = [chance.choice(group) for group in groups]
    return chance.sample(edits, len(edits))


def test_a_few_random_edits(project):
    it = project(0, is_sequential=True)
    try_edits(it, some_of_each(it.chance, EARLY, LATE, HARMLESS, ON_FILES, ["damage"]))


@pytest.mark.long
def test_every_edit_in_a_random_order(project):
    it = project(SEED + 2, is_sequential=True)
    try_edits(it, it.chance.sample(EDITS, len(EDITS)))


@pytest.mark.long
def test_random_edits_on_slots(project):
    it = project(SEED + 1, is_sequential=False)
    read = ["early file", "late file", "folder", "variable"]
    try_edits(it, some_of_each(it.chance, EARLY, LATE, HARMLESS, ON_FILES, read, ["kill"], ["damage"]))
