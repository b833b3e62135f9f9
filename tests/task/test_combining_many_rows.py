"""Combining has fast paths for many rows: jobs large enough to use them, against plain Python."""

import random

import pytest

import asyncmr as mr
from asyncmr.shuffle.hashing import hashes_of
from asyncmr.shuffle.hot_keys import HotKeys
from asyncmr.task import combining
from tests.oracle import exactly, grouped

KEYS = {
    "short words": lambda n: "w" * (n % 3) + str(n) if n % 50 else "a word that is too long for the table",
    "ends that differ by zeros": lambda n: b"\0" * (n % 8) + b"\1" * (n % 2),
    "three words wide": lambda n: f"é-customer-{n:09}",
    "integers": lambda n: [-(2**63), 2**63 - 1, 0][n % 3] if n < 4 else -n,
}
VALUES = {
    "integers": lambda rng, row: rng.randrange(-99, 99),
    "quarters": lambda rng, row: rng.randrange(1, 99) / 4,
    "integers that outgrow 64 bits": lambda rng, row: 2**50 + row,
    "integers, then floats": lambda rng, row: rng.randrange(3) + (0.0 if row > 9000 else 0),
}


@pytest.mark.long
@pytest.mark.parametrize("name", ["sum", "min", "max"])
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("keys", KEYS)
def test_folding_as_keys_come_gives_what_python_does(keys, values, name, monkeypatch):
    absorbed, absorb = [], HotKeys.absorb
    monkeypatch.setattr(HotKeys, "absorb", lambda *call: absorbed.append(len(call[1])) or absorb(*call))
    monkeypatch.setattr("asyncmr.task.sinks.shuffling._COMBINED_AT_ONCE_BYTES", 16 * 1024)
    rng = random.Random(1)
    pairs = [
        (KEYS[keys](int(rng.paretovariate(0.4)) % 5000), VALUES[values](rng, row)) for row in range(12_000)
    ]
    output = mr.testing.run(mr.Job(reduce=getattr(mr, name)), pairs, maps=1, reducers=1, memory="256KB")
    python = {"sum": sum, "min": min, "max": max}[name]
    assert exactly(output) == exactly([(key, python(found)) for key, found in grouped(pairs)])
    assert sum(absorbed) > 4000


@pytest.mark.parametrize("colliding", [False, True])
def test_a_combiner_keeps_values_in_order_among_many_rows(colliding, monkeypatch):
    if colliding:
        monkeypatch.setattr(combining, "hashes_of", lambda keys: hashes_of(keys) >> 54 << 54)

    def joined(key, texts):
        yield key, " ".join(texts)

    rng = random.Random(1)
    pairs = [(rng.choice([str, int])(int(rng.paretovariate(0.2))), str(row)) for row in range(30_000)]
    output = mr.testing.run(mr.Job(combine=joined, reduce=joined), pairs, maps=1, reducers=1)
    assert output == [(key, " ".join(texts)) for key, texts in grouped(pairs)]
