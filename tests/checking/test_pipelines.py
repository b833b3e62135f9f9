"""Pipelines, and drivers that call actions: each mistake is named by its operator and its line."""

from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.checking.test_findings import only_finding
from tests.fleet import asyncmr

HEAD = """
import itertools, random, statistics, time
numbers = itertools.count()
def mean(key, values):
    yield key, statistics.fmean(values)
def pipeline(inputs):
    pairs = mr.read(inputs).map(str.split).map(lambda words: (words[0], int(words[1])))
    return """
LINE = "at checked.py, line 9"

MISTAKES = [
    ("pairs.map(lambda pair: random.random()).sort()", f"function of map(<lambda>) {LINE} is not determ"),
    ("pairs.group_by(0).reduce(mean, 1, combine=mean)", f"combiner mean of group_by(0).reduce(mean) {LINE}"),
    ("pairs.map_split(lambda pairs: list(pairs)[1:])", f"map_split(<lambda>) {LINE} depends on how"),
    ("pairs.split(lambda pair: next(numbers) < 9)[1]", f"split(<lambda>) {LINE} remembers an earlier task"),
    ("pairs.sort(lambda pair: time.time())", f"function <lambda> of sort(<lambda>) {LINE} is not"),
    ("pairs.join(pairs, 1, lambda pair: random.randrange(99))", f"{LINE} is not deterministic"),
    ("pairs.group_by(0).sum(lambda pair: next(numbers))", f"{LINE} remembers an earlier task"),
    ("pairs.group_by(0).reduce(lambda key, _: [next(numbers)])", "State leaks between keys: the reduce"),
    ("pairs.apply(mr.Job(combine=mean, reduce=mean))", f"combiner mean of apply(reduce=mean) {LINE}"),
    ("pairs.map_batches(lambda batch: [len(batch)]).aggregate(top=mr.agg.max())", f"{LINE} depends on how"),
    ("pairs.flat_map(lambda pair: [0] * 9).group_by().reduce(mean)", "will skew the shuffle of group_by()"),
]


@pytest.mark.parametrize(
    ("dataset", "title"),
    [MISTAKES[0], *(pytest.param(*each, marks=pytest.mark.long) for each in MISTAKES[1:])],
)
def test_a_mistake_is_found_alone(check, dataset, title):
    example = only_finding(check(HEAD + dataset), title)
    assert (
        sum(len(values) for label, values in example.items() if label.startswith(("records", "pairs"))) <= 10
    )


@pytest.mark.parametrize(
    "dataset",
    [
        "{'sums': pairs.map_batches(lambda batch: [len(batch) / 7]).aggregate(rows=mr.agg.sum()), "
        "'rest': pairs.shuffle().to(mr.jsonl())}",
        pytest.param(
            "pairs.group_by(0).reduce(lambda key, values: [(key, *values)], 1, lambda pair: -pair[1])"
            ".join(mr.items([('k1', 1)]), 0).try_map(str)[0].persist().limit(3)",
            marks=pytest.mark.long,
        ),
        pytest.param("pairs.repartition(1).map(list).map_split(enumerate)", marks=pytest.mark.long),
    ],
)
def test_a_sound_pipeline(check, dataset):
    code, report = check(HEAD + dataset)
    assert (code, report.splitlines()[1:]) == (0, ["Nothing found"])


def test_a_failure_names_the_operator_and_the_line_of_the_input(check):
    code, report = check(HEAD + "pairs.map(lambda pair: 1 / (pair[1] - 17))")
    assert code == 1
    assert "/in, line 18" in report and f"map(<lambda>) {LINE}" in report


def test_batches_from_a_table_keep_its_types(check, tmp_path):
    pq.write_table(pa.table({"n": pa.array([None, 1, 2], pa.int8())}), tmp_path / "in.parquet")
    source = "pipeline = lambda inputs: mr.read(inputs).map_batches(lambda rows: rows['n'].view('uint8'))"
    assert check(source, "in.parquet")[0] == 0


@pytest.mark.long
def test_a_driver_with_actions_reports_a_loop_once_and_writes_nothing(check, tmp_path):
    driver = """\
        import time, asyncmr as mr
        async def main(cluster, inputs, output):
            mr.read(inputs).map(str.upper).write("kept", temp_dir="temp")
            lines = mr.read("kept", mr.lines())
            assert lines.count() == 5
            for _ in range(3):
                lines = lines.map(lambda line: str(time.time_ns())).persist()
                assert lines.collect() == lines.collect()
            await cluster.compute({"stamps": lines}, output)
    """
    (tmp_path / "driver.py").write_text(dedent(driver))
    (tmp_path / "temp").mkdir()
    before, env = set(tmp_path.rglob("*")), {"TMPDIR": f"{tmp_path}/temp"}
    done = asyncmr("check", "driver.py", "in", "-o", "out", "--sample", 5, cwd=tmp_path, env=env)
    only_finding((done.returncode, done.stdout), "map(<lambda>) at driver.py, line 7 is not deterministic")
    assert set(tmp_path.rglob("*")) == before
