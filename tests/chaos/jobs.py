"""Small seeded jobs of several shapes, each with its answer in plain Python."""

import os
import time
from collections import Counter
from random import Random

import asyncmr as mr
from asyncmr.output.receipt import read_receipt
from tests.fleet import output_lines


def _paced(function, seconds):
    """A `map_split` that lasts long enough for faults to meet it."""

    def split(lines):
        for number, line in enumerate(lines):
            time.sleep(seconds * (number % 20 == 0))
            mr.increment("lines")
            yield from function(line)

    return split


def word_count(lines, pace):
    job = mr.Job(map_split=_paced(lambda line: [(word, 1) for word in line.split()], pace), reduce=mr.sum)
    return [job], [f"{word}\t{times}" for word, times in Counter(" ".join(lines).split()).items()]


def total_order(lines, pace):
    keyed = _paced(lambda line: [(line, line)], pace)
    return [mr.Job(map_split=keyed, reduce=mr.values, partition=mr.by_range)], sorted(lines)


def map_only(lines, pace):
    return [mr.Job(map_split=_paced(lambda line: [line.upper()], pace))], [line.upper() for line in lines]


def values_in_input_order(lines, pace):
    def joined(first_word, group):
        time.sleep(pace / 4)
        yield "|".join(group)

    job = mr.Job(map_split=_paced(lambda line: [(line.split()[0], line)], pace), reduce=joined)
    firsts = {line.split()[0] for line in lines}
    return [job], ["|".join(line for line in lines if line.split()[0] == first) for first in firsts]


def random_keys(lines, pace):
    def slowly(key, group):
        time.sleep(pace)
        return group

    return [
        mr.Job(map_split=_paced(lambda line: [(os.urandom(1)[0] % 32, line)], pace), reduce=slowly)
    ], lines


def two_steps(lines, pace):
    (first,), _ = word_count(lines, pace)
    second = mr.Job(map=lambda pair: [(pair[1], 1)], reduce=mr.sum)
    tally = Counter(Counter(" ".join(lines).split()).values())
    return [first, second], [f"{times}\t{words}" for times, words in tally.items()]


SHAPES = [word_count, total_order, map_only, values_in_input_order, random_keys, two_steps]


async def run_and_check(cluster, folder, seed):
    random = Random(seed)
    shape = random.choice(SHAPES)
    lines = [
        " ".join(f"w{random.randrange(60)}" for _ in range(5)) for _ in range(random.randrange(200, 800))
    ]
    steps, expected = shape(lines, random.choice([0.005, 0.02]))
    folder.mkdir()
    (source := folder / "in").write_text("".join(f"{line}\n" for line in lines))
    out, counted = folder / "out", []
    for job in steps:
        # A killed slot is charged to its task, and here slots are killed all the time.
        options = {"maps": random.randint(1, 8), "max_attempts": 50}
        options |= {"reducers": random.randint(1, 6)} if job.reduce else {}
        source = await cluster.run(job, source, out if job is steps[-1] else None, **options)
        counted.append(source.counters["lines"])
    found, name = output_lines(out), shape.__name__
    in_order = shape in (total_order, map_only)
    assert found == expected if in_order else sorted(found) == sorted(expected), f"{name}: wrong records"
    assert (counted[0], source.counters["output_records"]) == (len(lines), len(found)), (
        f"{name}: wrong counters"
    )
    assert {*os.listdir(out)} == {"_SUCCESS", *read_receipt(str(out)).names}, f"{name}: leftovers in {out}"
