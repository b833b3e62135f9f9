"""A task sees the same world wherever it runs: random generators, classes, variables and settings."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import asyncmr as mr
from tests.fleet import TOKEN, asyncmr, output_lines
from tests.user import write


@pytest.fixture
def everywhere(running, here):
    """The output lines of job.py, which have to be the same in all three modes."""

    def run(files, *flags, lines=4):
        write({"in.txt": "".join(f"{number}\n" for number in range(lines))} | files)
        outputs = []
        for mode in (["--sequential"], ["--slots", 2], ["--master", running.url]):
            out, arguments = f"{here}/out{mode[0]}", (f"{here}/in.txt", "--maps", 2, *mode, *flags)
            done = asyncmr("run", "job.py", *arguments, "-o", out, env={"ASYNCMR_TOKEN": TOKEN})
            assert done.returncode == 0, done.stderr
            outputs.append(output_lines(out))
        assert outputs[0] == outputs[1] == outputs[2]
        return outputs[0]

    return run


@pytest.mark.long
def test_seeded_generators_give_each_task_and_step_its_own_numbers_in_every_mode(everywhere):
    job = """
        import random, numpy as np, chance
        from random import random as draw
        from numpy.random import rand
        random.seed(1)
        np.random.seed(2)
        own, modern, legacy = random.Random(3), np.random.default_rng(4), np.random.RandomState(5)
        def numbers(_):
            yield from (draw(), random.random(), rand(), np.random.rand(), own.random(), chance.draw())
            yield from (modern.random(), legacy.normal(), modern.spawn(1)[0].random())
        async def main(cluster, inputs, output):
            first = await cluster.run(mr.Job(map=numbers), inputs)
            await cluster.run(mr.Job(), [first, await cluster.run(mr.Job(map=numbers), inputs)], output)"""
    module = "import numpy\nrng = numpy.random.default_rng(6)\ndef draw(): return rng.random()"
    numbers = everywhere({"job.py": job, "chance.py": module})
    assert len(set(numbers)) == len(numbers) == 2 * 4 * 9


@pytest.mark.long
def test_generators_deep_in_a_module_give_each_task_its_own_numbers(everywhere):
    module = """
        from random import Random
        class Sampler:
            shared = Random(1)
            def __init__(self):
                self.own = {"all": [Random(2)]}
        sampler, late = Sampler(), None
        def draws(default=Random(3)):
            return [each.random() for each in (Sampler.shared, sampler.own["all"][0], default)]
        def set_up():
            global late
            late = Random(4)
            return late"""
    job = """
        import chance
        late = chance.set_up()
        job = mr.Job(map=lambda _: [*chance.draws(), late.random()])"""
    numbers = everywhere({"job.py": job, "chance.py": module})
    assert len(set(numbers)) == len(numbers) == 4 * 4


async def test_unseeded_generators_repeat_no_number(cluster):
    write({"in.txt": "x\n" * 1000})
    draw, rng = random.random, np.random.default_rng()
    job = mr.Job(map=lambda _: [draw(), rng.random()])
    results = [await cluster.run(job, "in.txt", maps=4) for _ in range(2)]
    assert len({number for result in results for number in result.records()}) == 4000


async def test_a_generator_of_a_task_or_a_factory_is_left_alone(cluster):
    write({"in.txt": "x\n" * 4})
    captured, built = random.Random(1), mr.per_slot(lambda: random.Random(7).random())
    salt = mr.per_slot(lambda: captured.random())
    job = mr.Job(map=lambda _: [(random.Random(7).random(), built(), salt()), captured.random()])
    records = list((await cluster.run(job, "in.txt", maps=4)).records())
    ((own, factorys, _),) = set(records[::2])
    assert own == factorys == random.Random(7).random() and len(set(records[1::2])) == 4


async def test_two_factories_draw_different_numbers(cluster):
    write({"in.txt": "x\n" * 4})
    captured = random.Random(1)
    salts = [mr.per_slot(lambda: captured.random()) for _ in range(2)]
    result = await cluster.run(mr.Job(map=lambda _: [tuple(salt() for salt in salts)]), "in.txt", maps=4)
    ((first, second),) = set(result.records())
    assert first != second


@pytest.mark.long
def test_steps_at_once_each_see_the_classes_and_globals_as_they_were_at_their_start(everywhere):
    job = """
        import asyncio, time
        class Config:
            def scale(self, number):
                return number * self.factor + OFFSET + getattr(Config, "extra", 0)
        def scaled(line):
            time.sleep(0.02)
            yield Config().scale(int(line))
        async def main(cluster, inputs, output):
            async def step(factor):
                global OFFSET
                Config.factor, OFFSET = factor, 100 * factor
                if factor == 3:
                    Config.extra = 1000
                return await cluster.run(mr.Job(map=scaled), inputs, maps=4)
            await cluster.run(mr.Job(), await asyncio.gather(*map(step, (1, 2, 3))), output)"""
    expected = [n * factor + 100 * factor + 1000 * (factor == 3) for factor in (1, 2, 3) for n in range(4)]
    assert everywhere({"job.py": job}) == list(map(str, expected))


@pytest.mark.long
def test_what_the_job_file_changes_in_its_process_reaches_its_tasks(everywhere, monkeypatch):
    monkeypatch.setenv("HOME", os.environ.get("HOME", "/"))
    job = """
        import decimal, logging, os, sys, time, numpy
        os.environ |= {"GREETING": "hello", "TZ": "XYZ-3"}
        del os.environ["HOME"]
        time.tzset()
        import settings
        decimal.getcontext().prec = 3
        logging.getLogger("mine").setLevel(logging.DEBUG)
        numpy.seterr(divide="raise")
        numpy.set_printoptions(precision=2)
        sys.setrecursionlimit(1234)
        os.chdir("data")
        async def world(line):
            yield settings.GREETING, "HOME" in os.environ, "ASYNCMR_TOKEN" in os.environ, time.localtime(0)[3]
            yield decimal.Decimal(1) / 3, logging.getLogger("mine.too").isEnabledFor(logging.DEBUG)
            yield numpy.geterr()["divide"], sys.getrecursionlimit(), open("word").read()
            yield str(numpy.ones(1) / 3)
        job = mr.Job(map=world)"""
    files = {
        "job.py": job,
        "settings.py": "import os\nGREETING = os.environ['GREETING']",
        "data/word": "near",
    }
    expected = ["hello\tFalse\tFalse\t3", "0.333\tTrue", "raise\t1234\tnear", "[0.33]"]
    assert everywhere(files, lines=1) == expected


@pytest.mark.long
def test_warning_filters_reach_the_tasks(everywhere):
    job = """
        import warnings
        class Doubt(Warning): pass
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("error", Doubt)
        warnings.filterwarnings("ignore", "harmless")
        def raised(line):
            for warning in (UserWarning("harmless"), UserWarning("grave"), Doubt("own"), Warning("other")):
                try:
                    warnings.warn(warning)
                except Warning as error:
                    yield str(error)
        job = mr.Job(map=raised)"""
    assert everywhere({"job.py": job}, lines=1) == ["grave", "own"]


@pytest.mark.long
def test_only_changes_travel_and_the_master_keeps_none_of_them(fleet, here):
    job = """
        import logging, os
        os.environ["API_KEY"] = "".join(reversed("987terces"))
        logging.basicConfig(level=logging.INFO, format="%(levelname)s says %(message)s")
        def look(line):
            logging.info("looking")
            yield len(os.environ["API_KEY"]), os.environ.get("CLIENTS_OWN")
        job = mr.Job(map=look)"""
    write(
        {
            "job.py": job,
            "next.py": "import os\njob = mr.Job(map=lambda _: ['API_KEY' in os.environ])",
            "in": "x",
        }
    )
    fleet.start(workers=1)
    fleet.env["CLIENTS_OWN"] = "private"
    assert "INFO says looking" in fleet.cli("run", "job.py", "in", "-o", "out").stderr
    assert fleet.cli("run", "next.py", "in", "-o", "next").returncode == 0
    assert (output_lines("out"), output_lines("next")) == (["9\t"], ["False"])
    kept = [path.read_bytes() for path in [*fleet.folder.glob("state/*"), *fleet.folder.glob("*.log")]]
    assert len(kept) > 3 and not any(b"secret789" in data for data in kept)


@pytest.mark.parametrize("opened", [lambda: mr.Cluster.local(slots=1), mr.Cluster.sequential])
async def test_what_a_task_changes_in_its_process_ends_with_its_job(opened, here):
    write({"in.txt": "x\n", "elsewhere/file": ""})

    def wander(line):
        os.chdir("elsewhere")
        os.environ["WANDERED"] = "yes"

    look = mr.Job(map=lambda _: [(Path("in.txt").read_text(), os.environ.get("WANDERED"))])
    async with opened() as cluster:
        await cluster.run(mr.Job(map=wander), "in.txt")
        assert list((await cluster.run(look, "in.txt")).records()) == [("x\n", None)]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_map_can_use_a_process_pool_on_the_job_files_functions(method, running, here):
    job = f"""
        import dataclasses, multiprocessing
        @dataclasses.dataclass
        class Box:
            number: int
        def prepare(factor):
            global FACTOR
            FACTOR = factor
        def scaled(box):
            return Box(box.number * FACTOR)
        def pooled(lines):
            with multiprocessing.get_context({method!r}).Pool(1, prepare, [3]) as pool:
                return [box.number for box in pool.map(scaled, [Box(int(line)) for line in lines])]
        job = mr.Job(map_split=pooled)"""
    write({"job.py": job, "in.txt": "1\n2\n"})
    done = running.cli("run", "job.py", "in.txt", "-o", "out", "--task-timeout", 60, "--max-attempts", 1)
    assert done.returncode == 0, done.stderr
    assert output_lines("out") == ["3", "6"]


def test_threads_share_one_per_slot_value_and_lose_no_count():
    threads, builds = 8, []
    value = mr.per_slot(lambda: (builds.append(1), time.sleep(0.05), object()))

    def spread(line):
        ready = threading.Barrier(threads)

        def use(_):
            ready.wait()
            mr.increment("uses")
            return value()

        with ThreadPoolExecutor(threads) as pool:
            return [len(set(pool.map(use, range(threads))))]

    output = mr.testing.run(mr.Job(map=spread), ["x"])
    assert (output, len(builds), output.counters["uses"]) == ([1], 1, threads)


def test_only_maps_cuts_the_source_and_no_later_step(here, call):
    job = """
        async def main(cluster, inputs, output):
            counts = await cluster.run(mr.Job(map=lambda line: [(line, 1)], reduce=mr.sum), inputs)
            named = await cluster.run(mr.Job(map=lambda pair: [pair[0]]), counts, "between")
            await cluster.run(mr.Job(), "between", output)"""
    write({"job.py": job} | {f"in/{part}": "".join(f"{part}{n}\n" for n in range(50)) for part in "ab"})
    status, said = call("run", "job.py", "in", "-o", "out", "--sequential", "--maps", 2, "--only-maps", 0)
    assert status == 0, said
    assert sorted(output_lines("out")) == sorted(f"a{n}" for n in range(50))
