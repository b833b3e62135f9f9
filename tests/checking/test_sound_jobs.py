"""No false alarms."""

import json
import random

import pytest

from tests.fleet import WORKLOADS

ARGUMENTS = {
    "corpus": ["pages.jsonl", "--min-words", 2, "--sample", 40],
    "dedup": ["text"],
    "grep": ["text", "--pattern", "a"],
    "inverted_index": ["text", "edges"],
    "join": ["table", "table", "--on", "id"],
    "near_dedup": ["text", "--sample", 30],
    "pagerank": ["edges", "--rounds", 1],
    "reverse_links": ["edges"],
    "sort": ["text"],
    "term_vectors": ["pages.jsonl"],
    "top_k": ["text"],
    "url_frequency": ["log"],
    "visits": ["log"],
    "web_logs": ["log", "--clients", "clients.csv"],
    "wordcount": ["text"],
}


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.long
def test_workloads(check, tmp_path, name):
    rng = random.Random(1)

    def sentence():
        return " ".join("".join(rng.choices("abcd", k=2)) for _ in range(rng.randrange(6)))

    makers = {
        "text": sentence,
        "edges": lambda: f"{rng.randrange(40)} {rng.randrange(50)}",
        "table": lambda: f"{rng.randrange(99)},{sentence()}",
        "pages.jsonl": lambda: json.dumps({"url": f"http://h{rng.randrange(3)}/", "text": sentence()}),
        "log": lambda: (
            f"c{rng.randrange(9)} - - [20/May/2015:{rng.randrange(24):02}:05:17 +0000] "
            f'"GET /{rng.randrange(9)} HTTP/1.1" 200 1 "-" "-"'
        ),
    }
    for file, make in makers.items():
        (tmp_path / file).write_text("id,text\n" * (file == "table") + "\n".join(make() for _ in range(150)))
    (tmp_path / "clients.csv").write_text("client,country\nc1,NO\nc2,IT\n")
    code, report = check(WORKLOADS / f"{name}.py", *ARGUMENTS[name])
    assert code == 0, report
    assert "Step 1" in report


@pytest.mark.long
@pytest.mark.parametrize(
    "source",
    [
        # 0.1 + 0.2 + 0.3 is above 0.6 if added from the left, and not if added from the right.
        """
        import functools, operator
        total = lambda values: functools.reduce(operator.add, values)
        job = mr.Job(
            map=lambda line: [(line, 0.1), (line, 0.2), (line, 0.3)],
            combine=lambda key, values: [(key, total(values))],
            reduce=lambda key, values: [(key, (sum_ := total(values)), str(sum_), sum_ > 0.6)],
        )
        """,
        """
        import numpy as np
        class Mean:
            def __init__(self, sums):
                self.sums, self.kinds = sums, {float("nan")}
        def partial_sums(lines):
            yield "all", Mean(sum(np.array([int(line.split()[1]) / 7, 1]) for line in lines))
        job = mr.Job(map_split=partial_sums, reduce=lambda _, means: [f"{sum(m.sums for m in means)[0]}"])
        """,
        """
        def in_mapper_sum(lines):
            total = 0.0
            for line in lines:
                total += 0.1
            yield "all", total
        job = mr.Job(map_split=in_mapper_sum, reduce=lambda _, totals: [int(sum(totals) * 10)])
        """,
        """
        import asyncio
        async def slow(line):
            await asyncio.sleep(0)
            print("noise")
            yield mr.current_task().path, hash(line)
        job = mr.Job(map=slow, reduce=mr.max)
        """,
        """
        read = mr.csv(delimiter=" ")
        job = mr.Job(map_batches=lambda rows: (rows["0"], None), reduce=mr.count, read=read)
        """,
    ],
    ids=["rounding", "partial sums", "rounded partial sums", "async", "table batches"],
)
def test_sound_jobs(check, source):
    code, report = check(source)
    assert (code, report.splitlines()[1:]) == (0, ["Nothing found"])
