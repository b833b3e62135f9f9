"""`limit` reads no more than it has to, and fails only where a loop in plain Python would."""

import pytest

import asyncmr as mr
from tests.datasets.noting import noted, noting
from tests.datasets.running import computed, from_files


def failing_on(bad):
    def checked(number):
        if number == bad:
            raise ValueError("not this one")
        return number

    return checked


@pytest.mark.parametrize(("n", "most_read"), [(0, 0), (3, 3), (15, 45)])
def test_later_files_are_not_read(n, most_read, tmp_path):
    data = from_files(tmp_path / "in", list(range(3000)), files=300).map(noting(tmp_path / "seen"))
    assert computed(data.limit(n), maps=100) == list(range(n))
    assert len(noted(tmp_path / "seen")) <= most_read


def test_a_rare_filter_reads_each_record_once(tmp_path):
    data = from_files(tmp_path / "in", list(range(400)), files=40).map(noting(tmp_path / "seen"))
    assert computed(data.filter(lambda number: number % 150 == 99).limit(5), maps=4) == [99, 249, 399]
    assert noted(tmp_path / "seen") == list(range(400))


def test_another_branch_still_gets_everything(tmp_path):
    data = from_files(tmp_path / "in", list(range(80))).map(noting(tmp_path / "seen"))
    found = computed({"few": data.limit(3), "all": data.map(str)}, maps=4)
    assert found == {"few": [0, 1, 2], "all": list(map(str, range(80)))}
    assert noted(tmp_path / "seen") == list(range(80))


async def test_a_bad_record_fails_only_a_limit_that_reaches_it(cluster, tmp_path):
    data = from_files(tmp_path / "in", list(range(80))).map(failing_on(42))
    result = await cluster.compute(data.limit(42), maps=4)
    assert list(result.records()) == list(range(42))
    with pytest.raises(mr.JobFailed, match=r"(?s)0004.*map\(checked\) at test_limits.py.*: 42.*not this one"):
        await cluster.compute(data.limit(43), maps=4)


async def test_a_passing_fault_is_retried(cluster, tmp_path):
    fired = tmp_path / "fired"

    def failing_once(number):
        if number == 42 and not fired.exists():
            fired.touch()
            raise OSError("try again")
        return number

    result = await cluster.compute(from_files(tmp_path / "in", list(range(80))).map(failing_once).limit(50))
    assert fired.exists() and list(result.records()) == list(range(50))


def test_a_file_that_cannot_be_read_does_not_matter_beyond_the_limit(tmp_path):
    for number, text in enumerate(["1\n", "2\n3\n", "{broken\n"]):
        (tmp_path / f"{number}.jsonl").write_text(text)
    data = mr.read(f"{tmp_path}/*.jsonl", mr.jsonl())
    assert computed(data.limit(3), maps=3) == [1, 2, 3]
    with pytest.raises(mr.JobFailed, match=r"2\.jsonl"):
        computed(data.limit(4), maps=3)
