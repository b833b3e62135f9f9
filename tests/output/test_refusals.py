import pytest

import asyncmr as mr
from asyncmr.errors import UsageError
from asyncmr.output.commit import Claim

COPY = mr.Job(map=lambda line: [line])


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/lines").write_text("a\n")
    return tmp_path / "data"


@pytest.mark.parametrize("output", ["data", "data/inside", "."])
def test_an_output_that_overlaps_the_input_is_refused(output, data):
    with pytest.raises(UsageError, match="input"):
        mr.run(COPY, data, data.parent / output, sequential=True, overwrite=True)
    assert [path.name for path in data.parent.rglob("*")] == ["data", "lines"]


def test_an_unfinished_output_is_refused_as_input_and_as_output(data, tmp_path):
    claim = Claim(str(tmp_path / "half"), "killed")
    claim.take(overwrite=False)
    claim.release()
    (tmp_path / "half/part-00000.tsv").write_text("a\n")
    with pytest.raises(UsageError, match="_SUCCESS"):
        mr.run(COPY, tmp_path / "half", tmp_path / "out", sequential=True)
    with pytest.raises(UsageError, match="half-written"):
        mr.run(COPY, data, tmp_path / "half", sequential=True)
