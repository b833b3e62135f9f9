"""An input for `workloads/corpus.py`, and its answer. A run is long enough to lose a worker on the way."""

import json
import random
from hashlib import sha1

import duckdb

from tests.fleet import WORKLOADS

JOB = WORKLOADS / "corpus.py"
_FAMILIES, _FILES = 12_000, 8


def write_input(folder):
    """Families of texts that differ in their last word alone. Gives the rows that each output must have."""
    chance, documents = random.Random(1), []
    expected = {"kept": [], "near_copies": [], "rejected": []}
    for _ in range(_FAMILIES):
        length = chance.choice([10, 200, 200, 200])
        stem = " ".join(f"w{each}" for each in chance.choices(range(50_000), k=length))
        family = [
            {"id": len(documents) + n, "text": f"{stem} end{n}", "lang": chance.choice(["en", "de"])}
            for n in range(chance.randint(1, 3))
        ]
        documents += family
        best = min(family, key=lambda each: sha1(each["text"].encode()).digest())
        for each in family:
            expected["rejected" if length < 50 else "kept" if each is best else "near_copies"].append(each)
    folder.mkdir()
    for n in range(_FILES):
        (folder / f"{n}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in documents[n::_FILES]))
    return {
        name: sorted((it["id"], it["text"], it["lang"]) for it in rows) for name, rows in expected.items()
    }


def read_output(folder):
    assert (folder / "_SUCCESS").exists()
    sources = {"kept": f"read_parquet('{folder}/kept/*/*', hive_partitioning=true)"}
    sources |= {name: f"'{folder}/{name}/*.jsonl.zst'" for name in ("near_copies", "rejected")}
    return {
        name: duckdb.sql(f"SELECT id, text, lang FROM {source} ORDER BY id").fetchall()
        for name, source in sources.items()
    }
