"""Each workload against an answer that is worked out another way."""

import csv
import json
import random
import sqlite3
from collections import Counter, defaultdict
from datetime import datetime
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from tests.fleet import TOKEN, WORKLOADS, output_lines
from tests.shared_data import shared
from tests.user import write


@pytest.fixture
def run(call, running, monkeypatch):
    """A workload's output rows, from several tasks on a real cluster."""
    monkeypatch.setenv("ASYNCMR_TOKEN", TOKEN)

    def rows(name, *arguments):
        flags = ("--master", running.url, "--maps", 3, "--reducers", 2, "--overwrite")
        status, rows.said = call("run", WORKLOADS / f"{name}.py", *arguments, "-o", "out", *flags)
        assert status == 0, rows.said
        return [line.split("\t") for line in output_lines("out")]

    return rows


def words_of(text):
    return ["".join(letters) for is_word, letters in groupby(text, str.isalpha) if is_word]


@pytest.fixture
def lines(here):
    """Lines of words, some repeated, which are also the files in text/."""
    chance = random.Random(1)
    vocabulary = ["".join(chance.choices("abcDé", k=chance.randint(1, 4))) for _ in range(300)]
    made = [", ".join(chance.choices(vocabulary, k=chance.randint(1, 9))) for _ in range(400)]
    made += chance.choices(made, k=200)
    write({f"text/{n}.txt": "".join(f"{line}\n" for line in made[n * 200 : n * 200 + 200]) for n in range(3)})
    return made


def test_wordcount_and_top_k(run, lines):
    counts = Counter(words_of(" ".join(lines)))
    assert {word: int(count) for word, count in run("wordcount", "text")} == counts
    ranked = sorted(sorted(counts.items()), key=lambda item: item[1], reverse=True)
    assert run("top_k", "text", "--k", 25) == [[word, str(count)] for word, count in ranked[:25]]


def test_grep(run, lines):
    found = [[line] for line in lines if "dd" in line.lower()]
    assert run("grep", "text", "--pattern", "d{2}", "--ignore-case") == found != []


def test_sort(run, lines):
    assert run("sort", "text") == [[line] for line in sorted(lines)]
    assert run("sort", "text", "--key-length", 2) == [[line] for line in sorted(lines, key=lambda s: s[:2])]


def test_inverted_index(run, lines, here):
    index = defaultdict(list)
    for path in sorted((here / "text").iterdir()):
        for word in set(words_of(path.read_text())):
            index[word].append(str(path))
    assert sorted(run("inverted_index", "text")) == sorted(
        [w, str(len(p)), ",".join(p)] for w, p in index.items()
    )


def test_dedup(run, lines):
    assert sorted(run("dedup", "text")) == [[line] for line in sorted(set(lines))]
    assert f"duplicates = {len(lines) - len(set(lines))}\n" in run.said


def test_near_dedup_agrees_with_comparing_every_pair(run):
    chance, texts = random.Random(2), []
    for _ in range(40):
        words = [f"w{chance.randrange(1000)}" for _ in range(60)]
        for edits in (0, 0, 1, 3, 20):
            changed = set(chance.sample(range(60), edits))
            texts.append(tuple("x" + word if place in changed else word for place, word in enumerate(words)))
    chance.shuffle(texts)
    write({"in.txt": "".join(" ".join(text) + "\n" for text in texts)})
    sets = {text: set(zip(text, text[1:], text[2:], strict=False)) for text in texts}
    kept = [
        [" ".join(text)]
        for place, (text, own) in enumerate(sets.items())
        if all(len(own & other) < 0.8 * len(own | other) for other in list(sets.values())[:place])
    ]
    assert 80 < len(kept) < len(sets)
    assert sorted(run("near_dedup", "in.txt")) == sorted(kept)


def test_term_vectors(run, lines):
    pages = [{"url": f"https://host{n % 3}.example:8/{n}", "text": line} for n, line in enumerate(lines)]
    write({"pages.jsonl": "".join(json.dumps(page) + "\n" for page in pages)})
    rows = [json.loads(row) for (row,) in run("term_vectors", "pages.jsonl", "--terms", 5)]
    assert {row["host"]: list(row["terms"].items()) for row in rows} == {
        f"host{n}.example": Counter(sorted(words_of(" ".join(lines[n::3]).lower()))).most_common(5)
        for n in range(3)
    }


@pytest.mark.long
@pytest.mark.parametrize("how", ["inner", "left", "outer"])
def test_join_agrees_with_sqlite(run, how):
    chance, database = random.Random(3), sqlite3.connect(":memory:")
    for table, users in (("item", range(30)), ("name", range(15, 45))):
        rows = [(f"u{chance.choice(users)}", f'{table} "{n}",\nmore') for n in range(60)]
        with open(f"{table}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("user", table), *rows])
        database.execute(f"CREATE TABLE {table}s (user, {table})")
        database.executemany(f"INSERT INTO {table}s VALUES (?, ?)", rows)
    query = f"SELECT user, item, name FROM items {'' if how == 'inner' else 'LEFT'} JOIN names USING (user)"
    if how == "outer":
        query += " UNION ALL SELECT user, NULL, name FROM names WHERE user NOT IN (SELECT user FROM items)"
    rows = [json.loads(row) for (row,) in run("join", "item.csv", "name.csv", "--on", "user", "--how", how)]
    joined = Counter((row["user"], row.get("item"), row.get("name")) for row in rows)
    assert joined == Counter(database.execute(query))
    database.close()


@pytest.fixture(params=["made", "real"])
def log(request, here):
    """An access log with one malformed line, and the (client, time, url) of the others."""
    path, chance = here / "access.log", random.Random(4)
    if request.param == "real":
        path = shared("access-log/apache_combined.log")
    else:
        line = '10.0.0.{} - - [17/May/2015:{:02}:{:02}:00 +0{}00] "GET /{} HTTP/1.1" 200 5 "-" "agent"\n'
        made = [line.format(*map(chance.randrange, (9, 24, 60, 3, 20))) for _ in range(300)]
        path.write_text("".join(made) + "cut short\n")
    rows = [line.split() for line in path.read_text().splitlines() if line.endswith('"')]
    return path, [(r[0], datetime.strptime(r[3] + r[4], "[%d/%b/%Y:%H:%M:%S%z]"), r[6]) for r in rows]


def test_url_frequency(run, log):
    path, hits = log
    assert {url: int(count) for url, count in run("url_frequency", path)} == Counter(hit[2] for hit in hits)
    assert "malformed lines = 1\n" in run.said


def test_visits(run, log):
    path, hits = log
    visits = []
    for hit in sorted(hits):
        if not visits or visits[-1][-1][0] != hit[0] or (hit[1] - visits[-1][-1][1]).total_seconds() > 1800:
            visits.append([])
        visits[-1].append(hit)
    rows = run("visits", path)
    assert sorted((c, datetime.fromisoformat(at), int(s), int(n), a, z) for c, at, s, n, a, z in rows) == [
        (*v[0][:2], (v[-1][1] - v[0][1]).total_seconds(), len(v), v[0][2], v[-1][2]) for v in visits
    ]


@pytest.fixture(params=["made", "real"])
def graph(request, here):
    """An edge list, and its edges."""
    path, chance = here / "edges.txt", random.Random(5)
    if request.param == "real":
        path = shared("graph/as20graph.txt")
    else:
        path.write_text("# edges\n\n" + "".join(f"{chance.randrange(40)} {n % 50}\n" for n in range(200)))
    return path, np.loadtxt(path, dtype=int)


def test_reverse_links(run, graph):
    path, edges = graph
    rows = run("reverse_links", path)
    assert len(rows) == len(set(edges[:, 1]))
    found = [(int(source), int(target)) for target, sources in rows for source in sources.split()]
    assert sorted(found) == sorted(set(map(tuple, edges.tolist())))


def ranks_of(rows):
    return {int(page): float(rank) for page, rank in rows}


@pytest.mark.long
def test_pagerank_agrees_with_power_iteration(run, graph):
    path, edges = graph
    pages, numbered = np.unique(edges, return_inverse=True)
    (sources, targets), count = numbered.reshape(-1, 2).T, len(pages)
    ranks, degrees = np.full(count, 1 / count), np.bincount(sources, minlength=count)
    for _ in range(3):
        received = np.bincount(targets, ranks[sources] / degrees[sources], count)
        ranks = 0.15 / count + 0.85 * (received + ranks[degrees == 0].sum() / count)
    expected = dict(zip(pages.tolist(), ranks.tolist(), strict=True))
    assert ranks_of(run("pagerank", path, "--rounds", 3)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    ("given", "reference", "rounds"),
    [("example-directed.e", "example-directed-PR", 2), ("pr-dir-input", "pr-dir-output", 14)],
)
def test_pagerank_matches_the_ldbc_references(run, given, reference, rounds):
    path = shared(f"pagerank-ldbc/{given}")
    if given == "pr-dir-input":  # Adjacency lists.
        lists = map(str.split, path.read_text().splitlines())
        path = Path("edges.txt")
        path.write_text("".join(f"{page} {target}\n" for page, *targets in lists for target in targets))
    expected = ranks_of(map(str.split, shared(f"pagerank-ldbc/{reference}").read_text().splitlines()))
    assert ranks_of(run("pagerank", path, "--rounds", rounds)) == pytest.approx(expected, rel=1e-4)
