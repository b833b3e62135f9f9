"""What the commands read, and what becomes of what they print."""

import gzip
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.cli.streaming.blocks import blocks_of_lines

SUM = r"""awk -F'\t' '$1 != k {if (NR > 1) print k "\t" n; k = $1; n = 0} {n += $2} END {print k "\t" n}'"""
ONES = r"""awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"""


def test_a_reducer_gets_keys_in_byte_order_with_a_tab_each_and_values_in_input_order(stream):
    data = b"b\t2\tx\r\n\xff\xfe\t\x80\na b\rb\t1\n\na\x01\t0\na\t\nB\t9\n\xc3\xa9\t\x00\n\tv"
    ran = stream(data, "--mapper", "cat", "--reducer", "cat", "--reducers", 1, "--maps", 3)
    assert ran.parts == [
        b"\t\n\tv\nB\t9\na\t\na\x01\t0\na b\t\nb\t2\tx\nb\t1\n\xc3\xa9\t\x00\n\xff\xfe\t\x80\n"
    ]


@pytest.mark.parametrize(
    "flags", [[], ["--reducer", "NONE"], ["-D", "mapred.reduce.tasks=0", "--reducer", "wc"]]
)
def test_with_no_reducers_the_output_is_what_the_mapper_prints(stream, flags):
    ran = stream(b"b\na\t\n", "--mapper", r"cat; printf 'x\r\nlast'", *flags)
    assert ran.parts == [b"b\na\t\nx\nlast\n"]
    assert ran.receipt["files"][0]["records"] == 4


def test_reducers_without_a_reducer_sort(stream):
    assert stream(b"b\t1\na\t2\n", "--mapper", "cat", "--reducers", 1).parts == [b"a\t2\nb\t1\n"]


@pytest.mark.parametrize("flags", [[], ["--combiner", f"echo reporter:counter:runs,combiner,1 >&2; {SUM}"]])
def test_word_count_within_a_small_budget(stream, flags):
    rng = random.Random(1)
    lines = [" ".join(f"w{rng.randrange(300)}" for _ in range(8)) for _ in range(3000)]
    layout = ["--maps", 2, "--reducers", 3, "--memory", "512KB"]
    ran = stream("\n".join(lines).encode(), "--mapper", ONES, "--reducer", SUM, *layout, *flags)
    counts = Counter(" ".join(lines).split())
    assert sorted(b"".join(ran.parts).decode().splitlines()) == sorted(f"{w}\t{n}" for w, n in counts.items())
    counters = ran.receipt["counters"]
    assert (counters["map_input_records"], counters["output_records"]) == (3000, 300)
    assert [entry["records"] for entry in ran.receipt["files"]] == [part.count(b"\n") for part in ran.parts]
    if flags:
        assert counters["runs.combiner"] > 2
        assert counters["map_output_records"] < 24_000 / 4


def test_a_reducer_with_no_input_writes_nothing(stream):
    ran = stream(b"a\t1\n", "--mapper", "cat", "--reducer", SUM, "--reducers", 3)
    assert sorted(ran.parts) == [b"", b"", b"a\t1\n"]


def test_commands_may_leave_without_reading(stream):
    data = b"".join(b"%07d\tsome value\n" % number for number in range(200_000))
    ran = stream(data, "--mapper", "head -n 1", "--maps", 1)
    assert ran.parts == [b"0000000\tsome value\n"]
    assert ran.receipt["counters"]["map_input_records"] == 200_000
    ran = stream(data, "--mapper", "cat", "--reducer", "cat | head -n 1", "--reducers", 1)
    assert ran.parts == [b"0000000\tsome value\n"]


def test_a_mapper_runs_once_for_a_tasks_share_of_each_file(stream):
    names = "map_input_start map_input_length task_partition task_ismap job_reduces"
    variables = " ".join(f"$mapreduce_{name}" for name in names.split())
    mapper = (
        f"echo $(basename $mapreduce_map_input_file) ${{map_input_file##*/}} {variables} $my_name $X $(wc -l)"
    )
    files = {"a": b"123456789\n" * 3000, "b": b"123456789\n" * 1000}
    ran = stream(files, "--mapper", mapper, "--maps", 2, "-D", "my.name=a=b", "--env", "X=y")
    assert ran.parts == [
        b"a a 0 20000 0 true 0 a=b y 2000\n",
        b"a a 20000 10000 1 true 0 a=b y 1000\nb b 0 10000 1 true 0 a=b y 1000\n",
    ]


def test_reporter_lines_become_counters_and_the_rest_is_logged(stream):
    lines = [
        "reporter:counter:g,n,5",
        "reporter:counter:g,n,-2 ",
        "reporter:counter:g,n,many",
        "reporter:status:half way",
        "plain",
    ]
    ran = stream(b"a\n", "--mapper", "printf '" + "\\n".join(lines) + "' >&2")
    assert ran.receipt["counters"]["g.n"] == 3
    assert "reporter:counter:g,n,many\nstatus: half way\nplain\n" in ran.stderr


def test_compressed_input_and_output_and_side_files(stream):
    mapper = 'tee "$mapreduce_task_output_dir/copy"'
    ran = stream({"a.gz": gzip.compress(b"a\nb\n")}, "--mapper", mapper, "--compress", "gzip")
    assert gzip.decompress((ran.output / "part-00000.gz").read_bytes()) == b"a\nb\n"
    assert [path.read_bytes() for path in ran.output.glob("_extra/*/copy")] == [b"a\nb\n"]


@given(st.lists(st.text("a\r\n", max_size=12).map(str.encode), max_size=12), st.integers(1, 9))
def test_blocks_do_not_depend_on_how_the_pipe_delivers(pieces, block_bytes):
    whole = b"".join(pieces)
    blocks = list(blocks_of_lines(pieces, block_bytes))
    assert blocks == list(blocks_of_lines([whole], block_bytes))
    assert b"".join(blocks) == b"".join(line + b"\n" for line in whole.splitlines())


def test_a_command_does_not_get_the_token(stream, monkeypatch):
    monkeypatch.setenv("ASYNCMR_TOKEN", "a-secret-token")
    assert stream(b"a\n", "--mapper", "echo ${ASYNCMR_TOKEN-unset}").parts == [b"unset\n"]
