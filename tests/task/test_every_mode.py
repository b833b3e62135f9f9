"""Any job gives plain Python's records, and the same bytes in every mode and under any passing fault."""

import os
import random
import signal
from contextlib import AsyncExitStack

import pytest

import asyncmr as mr
from tests.chaos import steps, tables
from tests.chaos.jobs import Driver
from tests.faults.trail import Trail
from tests.user import running  # noqa: F401

QUICK_SEEDS = (5, 35, 230, 584, 987)


def faults_for(driver, chance, skipping):
    """For each `(step, role, item)`, what befalls its first calls.

    A record that fails twice is a bad one, so with `skipping` only other functions fail repeatedly.
    """
    faults = {}
    for (step, role), items in driver.places().items():
        for item in chance.sample(items, min(len(items), chance.randint(1, 2))):
            times = 1 if skipping and role in ("map", "reduce") else chance.randint(1, 3)
            faults[step, role, item] = chance.choices(["kill", "raise"], k=times)
    return faults


def striking(faults, trail):
    """A hook that causes the faults, and the names by which the trail tells that each has fired."""
    named = {
        place: [(f"{number}-{time}", fault) for time, fault in enumerate(each)]
        for number, (place, each) in enumerate(faults.items())
    }

    def hook(*place):
        for name, fault in named.get(place, ()):
            if trail.is_first(name):
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError("a passing fault")

    return hook, [name for each in named.values() for name, _ in each]


async def check(seed, clusters, folder):
    driver, chance = Driver.drawn(seed), random.Random(seed)
    folder.mkdir()
    (source := folder / "in").write_text("".join(f"{line}\n" for line in driver.lines))

    async def run(mode, name, **options):
        random.seed(seed)
        return await driver.run(clusters[mode], source, folder / name, **options)

    outputs = {mode: await run(mode, mode) for mode in clusters}
    for skipping in [True] if driver.bad_lines else [False, True]:
        mode = chance.choice(["embedded", "cluster"])
        name = f"{mode} with faults, skipping {skipping}"
        (folder / name).mkdir()
        hook, names = striking(faults_for(driver, chance, skipping), trail := Trail(folder / name))
        options = {"max_attempts": len(names) + 1, "skip_bad_records": 5 * skipping}
        outputs[name] = await run(mode, name, hook=hook, **options)
        assert not any(map(trail.is_first, names)), "a fault did not fire"
    for name, parts in outputs.items():
        assert parts == outputs["sequential"], f"{name}: other bytes"


@pytest.mark.long
@pytest.mark.parametrize(
    "seeds",
    [QUICK_SEEDS, range(10, 25), range(25, 40)],
    ids=str,
)
async def test_a_job_gives_one_answer_in_every_mode_and_under_faults(seeds, running, tmp_path):  # noqa: F811
    modes = {
        "sequential": mr.Cluster.sequential(),
        "embedded": mr.Cluster.local(2),
        "cluster": running.cluster(),
    }
    async with AsyncExitStack() as stack:
        clusters = {mode: await stack.enter_async_context(cluster) for mode, cluster in modes.items()}
        for seed in seeds:
            try:
                await check(seed, clusters, tmp_path / str(seed))
            except Exception as error:
                error.add_note(f"seed {seed}: {Driver.drawn(seed).steps}")
                raise


def test_the_quick_seeds_cover_every_form():
    drivers = list(map(Driver.drawn, QUICK_SEEDS))
    forms = {"map": steps.MAPS, "value": steps.VALUES, "reduce": steps.REDUCES}
    for part, names in (forms | {"partition": steps.PARTITIONS, "sort": steps.SORTS}).items():
        assert {getattr(step, part) for driver in drivers for step in driver.steps} == set(names)
    assert {driver.table.layout for driver in drivers if driver.table} == set(tables.LAYOUTS)
    assert {bool(driver.bad_lines) for driver in drivers} == {True, False}
