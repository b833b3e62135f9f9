import pytest

import asyncmr as mr


@pytest.mark.parametrize("reader", [mr.lines, mr.tsv])
@pytest.mark.parametrize("function", [{"map": lambda line: [line]}, {"map_batches": lambda batch: batch}])
async def test_a_lowered_limit_holds_for_records_and_for_batches(reader, function, tmp_path):
    (tmp_path / "in").write_text("a\n" + "x" * 100_000 + "\nb\n")
    job = mr.Job(read=reader(max_record_bytes=50_000), **function)
    async with mr.Cluster.sequential() as cluster:
        with pytest.raises(mr.JobFailed, match="line 2: the line is longer than 50,000 bytes"):
            await cluster.run(job, tmp_path / "in", tmp_path / "out", maps=1)
