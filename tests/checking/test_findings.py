"""Each mistake is found, alone, and cut down to its smallest example."""

import re

import pytest

from tests.fleet import asyncmr

SPLIT = """
def split(line):
    key, number = line.split()
    yield key, int(number)
"""


def only_finding(ran, title):
    """The example's values by label."""
    code, report = ran
    assert (code, report.splitlines()[-1]) == (1, "1 finding"), report
    assert title in report
    example, label = {}, ""
    for new_label, value in re.findall(r"^    (?:([a-z][\w ]*):)? +(\S.*)", report, re.MULTILINE):
        label = new_label or label
        example.setdefault(label, []).append(value)
    return example


@pytest.mark.long
def test_a_map_that_reads_the_clock_for_one_record(check):
    job = """
        import time
        job = mr.Job(map=lambda line: [(line, time.time() if line.endswith(" 17") else 0)], reduce=mr.sum)
    """
    example = only_finding(check(job), "is not deterministic")
    assert [record[-4:] for record in example["records"]] == [" 17'"]


def test_a_module_that_differs_on_each_worker(check, tmp_path):
    (tmp_path / "salting.py").write_text(
        "import os\nSALT = os.urandom(8).hex()\ndef salted(line):\n    yield SALT, line"
    )
    job = "import salting\njob = mr.Job(map=salting.salted)"
    assert len(only_finding(check(job), "is not deterministic")["records"]) == 1


@pytest.mark.long
def test_a_global_that_outlives_its_task(check):
    job = """
        seen = set()
        def first(line):
            if line not in seen:
                seen.add(line)
                yield line
        job = mr.Job(map=first)
    """
    example = only_finding(check(job), "remembers an earlier task")
    assert example["the first time"] == example["records"]
    assert (len(example["records"]), example["when repeated"]) == (1, ["nothing"])


def test_objects_are_compared_and_shown_by_what_they_hold(check):
    job = """
        import itertools
        numbers = itertools.count()
        class Tagged:
            def __init__(self):
                self.number = next(numbers)
        job = mr.Job(map=lambda line: [Tagged()], write=mr.pairs())
    """
    example = only_finding(check(job, "in", "--sample", 2), "remembers an earlier task")
    assert example["when repeated"] == ["Tagged({'number': 1})"]


@pytest.mark.long
@pytest.mark.parametrize(
    "job",
    [
        "mr.Job(map_split=lambda lines: list(lines)[1:])",
        "mr.Job(map_split=lambda lines: [(line, 1) for line in set(lines)], reduce=mr.sum)",
        "mr.Job(map_batches=lambda lines: (lines[1:], None), reduce=mr.count)",
    ],
)
def test_a_map_that_depends_on_where_tasks_begin(check, job, tmp_path):
    (tmp_path / "in").write_text("a\nb\nc\nd\n" * 2)
    example = only_finding(check(f"job = {job}"), "how they are split into tasks")
    assert len(example["records of task 1"]) == len(example["records of task 2"]) == 1


@pytest.mark.long
def test_a_reduce_that_numbers_its_keys_needs_one_reducer(check):
    job = f"""{SPLIT}
ranks = mr.per_slot(lambda: iter(range(1000)))
job = mr.Job(map=split, reduce=lambda key, _: [(key, next(ranks()))])"""
    assert len(only_finding(check(job), "State leaks between keys")["keys of task 1"]) == 1
    assert check(job, "in", "--reducers", 1)[0] == 0


@pytest.mark.long
def test_a_random_partition(check):
    job = f"""{SPLIT}
import random
job = mr.Job(map=split, reduce=mr.sum, partition=lambda _, reducers: random.randrange(reducers))"""
    only_finding(check(job, "in", "--reducers", 50), "partition function <lambda> is not deterministic")


@pytest.mark.long
@pytest.mark.parametrize(
    ("combine", "reduce", "pairs"),
    [
        ("statistics.fmean(v)", "statistics.fmean(v)", 3),
        ("len(list(v))", "sum(v)", 1),
        ("[sum(v)]", "sum(value[0] for value in v)", 1),
    ],
)
def test_a_combiner_that_changes_the_answer(check, combine, reduce, pairs):
    job = f"""{SPLIT}
import statistics
job = mr.Job(map=split, combine=lambda k, v: [(k, {combine})], reduce=lambda k, v: [(k, {reduce})])"""
    example = only_finding(check(job), "changes the answer")
    assert sum(len(values) for label, values in example.items() if label.startswith("pairs")) == pairs


@pytest.mark.long
def test_a_hot_key_in_the_later_part_of_the_input(check, tmp_path):
    lines = [f"{'unknown' if number > 3000 else f'k{number}'} 1" for number in range(6000)]
    (tmp_path / "in").write_text("\n".join(lines))
    job = SPLIT + "job = mr.Job(map=split, reduce=lambda key, values: [(key, sum(values))]{})"
    assert only_finding(check(job.format(""), "in", "--sample", 400), "skew") == {"key": ["'unknown'"]}
    assert check(job.format(", combine=mr.sum"), "in", "--sample", 400)[0] == 0


@pytest.mark.parametrize(
    ("failure", "message"),
    [("1 / 0", "/in, line 18: "), ("__import__('os')._exit(7)", "exited with status 7")],
)
def test_a_job_that_fails(check, failure, message):
    code, report = check(f"job = mr.Job(map=lambda line: [{failure} if line.endswith(' 17') else line])")
    assert code == 1
    assert message in report


@pytest.mark.long
def test_a_driver_is_checked_step_by_step_and_writes_nothing(check, tmp_path):
    (tmp_path / "driver.py").write_text(f"""import time, asyncmr as mr{SPLIT}
async def main(cluster, inputs, output, rounds: int):
    await cluster.run(mr.Job(map=split, reduce=mr.sum), inputs, "kept")
    step = mr.Input("kept", read=mr.lines())
    for _ in range(rounds):
        step = await cluster.run(mr.Job(map=lambda line: [str(time.time_ns())], name="stamp"), step)
    await cluster.run(mr.Job(), step, output)
""")
    (tmp_path / "temp").mkdir()
    before = set(tmp_path.rglob("*"))
    done = asyncmr(
        "check",
        "driver.py",
        "in",
        "-o",
        "out",
        "--rounds",
        3,
        cwd=tmp_path,
        env={"TMPDIR": f"{tmp_path}/temp"},
    )
    only_finding((done.returncode, done.stdout), "not deterministic")
    assert "Step 2 (stamp): 8 records\n\nThe map" in done.stdout
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent"], "does not exist"), (["empty"], "no records"), (["in", "--sample", 0], "--sample must be")],
)
def test_wrong_use(check, tmp_path, arguments, message):
    (tmp_path / "empty").touch()
    code, report = check("job = mr.Job(map=lambda line: [line])", *arguments)
    assert code == 2
    assert message in report
