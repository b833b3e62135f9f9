"""The workloads that are written as datasets, each against an answer that is worked out another way."""

import json
import random
from datetime import datetime
from hashlib import sha1
from itertools import combinations
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from tests.fleet import TOKEN, WORKLOADS
from tests.shared_data import shared
from tests.user import write


@pytest.fixture
def run(call, running, monkeypatch):
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)

    def written(name, *arguments, maps=3, reducers=2):
        flags = ("--master", running.url, "--maps", maps, "--reducers", reducers, "--overwrite")
        status, said = call("run", WORKLOADS / f"{name}.py", *arguments, "-o", "out", *flags)
        assert status == 0, said

    return written


def rows(query):
    return duckdb.sql(query).fetchall()


def documents_with_copies(chance):
    """Families of texts, in each of which one word after another is changed, and some short ones."""
    texts = ["", "too short"]
    for _ in range(30):
        words = [f"w{chance.randrange(5000)}" for _ in range(200)]
        for _ in range(chance.randint(1, 5)):
            texts += [" ".join(words)] * chance.randint(1, 2)
            words[chance.randrange(200)] = f"é{chance.randrange(5000)}"
    chance.shuffle(texts)
    spaced = (text.replace(" ", chance.choice([" ", "  ", "\n"])) for text in texts)
    return [
        {"id": n, "text": text, "lang": chance.choice(["en", "de", None])} for n, text in enumerate(spaced)
    ]


def clusters_by_comparing_every_pair(texts):
    shingles = {text: set(zip(*(text.split()[skip:] for skip in range(3)), strict=False)) for text in texts}
    cluster = {text: frozenset([text]) for text in texts}
    for one, other in combinations(texts, 2):
        if len(shingles[one] & shingles[other]) > 0.8 * len(shingles[one] | shingles[other]):
            joined = cluster[one] | cluster[other]
            cluster |= dict.fromkeys(joined, joined)
    return set(cluster.values())


@pytest.mark.long
def test_corpus_agrees_with_comparing_every_pair(run):
    documents, first_of = documents_with_copies(random.Random(1)), {}
    write({"in.jsonl": "".join(json.dumps(document) + "\n" for document in documents)})
    for document in documents:
        first_of.setdefault(" ".join(document["text"].split()), document)
    long = [text for text in first_of if len(text.split()) >= 50]
    clusters = clusters_by_comparing_every_pair(long)
    kept = [min(cluster, key=lambda text: sha1(text.encode()).hexdigest()) for cluster in clusters]
    assert len(kept) == 30 < len(long) < len(documents) - 2

    run("corpus", "in.jsonl")
    query = "SELECT id, text, lang FROM read_parquet('out/kept/*/*', hive_partitioning=true)"
    found = rows(query)
    assert sorted(found) == sorted((first_of[t]["id"], t, first_of[t]["lang"] or "und") for t in kept)
    assert {text for (text,) in rows("SELECT text FROM 'out/near_copies/*.jsonl.zst'")} == set(long) - set(
        kept
    )
    assert sorted(rows("SELECT text FROM 'out/rejected/*.jsonl.zst'")) == [("",), ("too short",)]
    run("corpus", "in.jsonl", maps=1, reducers=1)
    assert rows(query) == found
    run("corpus", "in.jsonl", "--seed", 1, maps=1, reducers=1)
    assert rows(query) != found


def seconds_of(line):
    words = line.split()
    if not line.endswith('"'):
        return None
    try:
        return datetime.strptime(words[3] + words[4], "[%d/%b/%Y:%H:%M:%S%z]").timestamp()
    except ValueError:
        return None


@pytest.mark.long
@pytest.mark.parametrize("source", ["made", "real"])
def test_web_logs_agrees_with_duckdb(run, source):
    chance, path = random.Random(2), Path("access.log")
    if source == "real":
        path = shared("access-log/apache_combined.log")
    else:
        line = '10.0.0.{} - - [{}/May/2015:{:02}:{:02}:00 +0{}00] "GET / HTTP/1.1" 200 5 "-" "agent"\n'
        ranges = [(0, 9), (17, 20), (0, 24), (0, 60), (0, 3)]
        lines = [line.format(*(chance.randrange(*each) for each in ranges)) for _ in range(600)]
        path.write_text("".join([*lines[:300], "cut sh\n", line.format(1, 32, 0, 0, 0), *lines[300:]]))
    lines = path.read_text().splitlines()
    known = sorted({line.split()[0] for line in lines})[::2]
    write({"clients.csv": "client,country\n" + "".join(f"{c},{chance.choice('ABC')}\n" for c in known)})

    run("web_logs", path, "--clients", "clients.csv")
    database, hits = (
        duckdb.connect(),
        [{"line": t, "client": t.split()[0], "at": seconds_of(t)} for t in lines],
    )
    database.from_arrow(pa.Table.from_pylist(hits)).create("hits")
    expected = database.sql("""
        WITH gaps AS (
            SELECT client, "at", coalesce("at" - lag("at") OVER w > 1800, true) AS begins
            FROM hits WHERE "at" IS NOT NULL WINDOW w AS (PARTITION BY client ORDER BY "at")),
        numbered AS (SELECT *, sum(begins::int) OVER (PARTITION BY client ORDER BY "at") AS n FROM gaps),
        sessions AS (
            SELECT client, make_timestamp((min("at") * 1e6)::bigint)::date AS day,
                max("at") - min("at") AS seconds, count(*) AS requests
            FROM numbered GROUP BY client, n)
        SELECT day, coalesce(country, 'unknown'), count(*), count(DISTINCT client), sum(requests),
            median(seconds)
        FROM sessions LEFT JOIN read_csv('clients.csv', all_varchar=true) USING (client) GROUP BY ALL""")
    columns = "day, country, sessions, clients, requests, median_seconds"
    found = rows(f"SELECT {columns} FROM read_parquet('out/daily/*/*', hive_partitioning=true)")
    assert sorted(found) == sorted(expected.fetchall()) != []
    assert rows("SELECT count(*) FROM 'out/sessions/*.parquet'") == [(sum(row[2] for row in found),)]
    bad = database.sql('SELECT line FROM hits WHERE "at" IS NULL').fetchall()
    assert rows("SELECT record FROM 'out/bad_lines/*.jsonl'") == bad != []
