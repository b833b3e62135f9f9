"""A property that would change Hadoop's answer is honoured or refused."""

from pathlib import Path

import pytest

from asyncmr.cli.streaming.properties import accepted
from asyncmr.cli.streaming.settings import run_options
from tests.fleet import asyncmr

ROWS = b"".join(b"%019d\n" % number for number in range(1000))
MINSIZE = "mapreduce.input.fileinputformat.split.minsize"


def flags(*properties):
    return [word for each in properties for word in ("-D", each)]


@pytest.mark.parametrize(
    "given", [f"{MINSIZE}={2**63 - 1}", "mapred.min.split.size=99999999999", f"{MINSIZE}=19000"]
)
def test_a_large_smallest_split_keeps_each_file_whole(stream, given):
    files = dict.fromkeys("ab", b"header\n" + ROWS)
    ran = stream(files, "--mapper", "tail -n +2", "--maps", 5, "-D", given)
    assert ran.parts == [ROWS, ROWS]


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        (["--maps", 10, "-D", f"{MINSIZE}=8000"], [400, 400, 200]),
        (["--slots", 4, "-D", "mapreduce.job.maps=1"], [1000]),
        (["--slots", 1, "-D", "mapred.map.tasks=2"], [500, 500]),
        (["--maps", 1, "-D", "mapreduce.job.maps=2"], [1000]),
    ],
)
def test_how_a_file_is_cut(stream, arguments, lines):
    assert list(map(int, stream(ROWS, "--mapper", "wc -l", *arguments).parts)) == lines


def test_variables_of_the_job_and_of_each_phase(stream, monkeypatch):
    monkeypatch.setenv("OLD", "old")
    given = flags(
        "stream.addenvironment=A=a=1 B=lost",
        "mapred.child.env=C=both",
        "mapreduce.map.env=C=$OLD:{{OLD}},D=d",
        "mapreduce.reduce.env.D=x,y",
        "base=/data",
        "my.path=${base}/${unknown}",
    )
    show = "cat; echo $A $B $C $D $my_path"
    ran = stream(b"", "--mapper", show, "--reducer", show, "--env", "B=b", *given)
    assert ran.parts == [b"a=1 b old:old d /data/${unknown}\t\na=1 b both x,y /data/${unknown}\n"]
    ran = stream(b"a\n", "--mapper", "echo $long", *flags("long=abcdef", "stream.jobconf.truncate.limit=4"))
    assert ran.parts == [b"abcd\n"]


def test_another_prefix_for_counters(stream):
    mapper = "echo 'my.counter:g,n,2' >&2; echo reporter:counter:g,n,5 >&2"
    ran = stream(b"a\n", "--mapper", mapper, "-D", "stream.stderr.reporter.prefix=my.")
    assert ran.receipt["counters"]["g.n"] == 2
    assert "reporter:counter:g,n,5" in ran.stderr


def test_a_partition_flag_wins_and_a_hash_partitioner_reads_no_options(stream):
    data = b"".join(b"a\t%d\n" % number for number in range(50))
    common = ["--mapper", "cat", "--key-fields", 2, "--reducers", 2, "-D", "num.key.fields.for.partition=1"]
    assert not all(stream(data, *common).parts)
    assert all(stream(data, *common, "--partition-key", "2,2").parts)
    assert all(stream(data, *common, "-D", "mapred.partitioner.class=a.lib.HashPartitioner").parts)


def test_timeouts_attempts_and_backups():
    given = {"mapred.task.timeout": "0", "mapreduce.reduce.speculative": "False"}
    assert run_options(accepted(given)) == {"task_timeout": 1e9, "no_backups": True}
    assert run_options({"mapreduce.map.speculative": "true"}) == {}


@pytest.mark.long
def test_the_timeout_and_the_attempts_reach_the_run(tmp_path):
    (tmp_path / "in").write_text("a\n")
    given = flags("mapreduce.task.timeout=1000", "mapreduce.map.maxattempts=1")
    done = asyncmr(
        "stream", "in", "-o", "out", "--mapper", f"echo >> {tmp_path}/runs; sleep 30", *given, cwd=tmp_path
    )
    assert done.returncode == 1
    assert (tmp_path / "runs").read_text() == "\n"
    assert "no progress for 1 s" in done.stderr


@pytest.mark.parametrize(
    "given",
    [
        "mapreduce.input.lineinputformat.linespermap=1",
        "mapred.line.input.format.linespermap=10",
        "mapred.input.format.class=org.apache.hadoop.mapred.lib.NLineInputFormat",
        "mapreduce.job.inputformat.class=org.apache.hadoop.mapred.KeyValueTextInputFormat",
        "mapred.output.format.class=org.apache.hadoop.mapred.SequenceFileOutputFormat",
        "mapreduce.input.fileinputformat.input.dir.recursive=false",
        "mapreduce.input.pathFilter.class=my.Filter",
        "mapreduce.input.linerecordreader.line.maxlength=100",
        "mapreduce.map.skip.maxrecords=1",
        "mapred.max.map.failures.percent=5",
        "mapreduce.job.partitioner.class=org.apache.hadoop.mapred.lib.TotalOrderPartitioner",
        "mapreduce.job.output.group.comparator.class=my.Own",
        "mapreduce.map.output.key.class=org.apache.hadoop.io.LongWritable",
        "mapreduce.output.textoutputformat.separator=,",
        "mapred.textoutputformat.separator=",
        "mapred.reducer.class=my.Own",
        "mapreduce.job.cache.files=a#b",
        "fs.defaultFS=hdfs://head",
        "stream.recordreader.begin=<page>",
        "stream.map.output.field.separator=,",
        f"{MINSIZE}=1g",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(stream, given):
    ran = stream(b"a\n", "--mapper", "cat", "-D", given)
    assert ran.code == 2
    assert given.partition("=")[0] in ran.stderr
    assert not ran.output.exists()


def test_what_changes_nothing_is_let_through(stream):
    given = flags(
        "mapreduce.input.fileinputformat.input.dir.recursive=TRUE",
        "mapred.input.format.class=org.apache.hadoop.mapred.TextInputFormat",
        "mapreduce.job.partitioner.class=org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner",
        "mapreduce.map.skip.maxrecords=0",
        "mapreduce.map.memory.mb=4096",
        "mapreduce.map.output.compress=true",
        "mapreduce.job.queuename=night",
        r"mapreduce.output.textoutputformat.separator=\t",
    )
    assert stream(b"a,b\n", "--mapper", "cat", "--separator", ",", *given).parts == [b"a,b\n"]


@pytest.mark.parametrize("mapper", ["map.sh", "./map.sh", "sh map.sh", "bin/map.sh"])
def test_a_shipped_file_has_its_last_name_too(stream, mapper):
    files = {"bin/map.sh": "cat table x/table more/one a/same; ls same || true\n", "x/table": "table\n"}
    files |= {"x/more/one": "one\n", "a/same": "a\n", "b/same": "b\n"}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    includes = [f"--include={path}" for path in ("bin/map.sh", "x/table", "x/more/", "a/same", "b/same")]
    assert stream(b"a\n", "--mapper", mapper, *includes).parts == [b"table\ntable\none\na\n"]
