"""Key fields, against GNU sort and the examples in Hadoop's manual."""

import random
import subprocess

import pytest

ADDRESSES = b"11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.1.1\n11.14.2.2\n"
HADOOP = [
    *("-D", "stream.map.output.field.separator=."),
    *("-D", "stream.num.map.output.key.fields=4"),
    *("-D", "map.output.key.field.separator=."),
    *("--mapper", "cat", "--reducer", "cat"),
]
NUMBERS = [
    "0",
    "-0",
    "007",
    "7",
    "7.50",
    "7.5",
    "-7.5",
    "-7.25",
    "-10",
    ".5",
    "-.5",
    "x",
    "",
    " 12",
    "3x",
    "100",
]
WORDS = ["", "a", "ab", "a\0", "a\0b", "b", "é", "a b"]


def test_hadoops_comparator_example(stream):
    comparator = "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
    ran = stream(
        ADDRESSES,
        *HADOOP,
        *("-D", f"mapreduce.job.output.key.comparator.class={comparator}"),
        *("-D", "mapreduce.partition.keycomparator.options=-k2,2nr"),
        *("-D", "mapreduce.job.reduces=1"),
    )
    assert ran.parts == [b"11.14.2.2\t\n11.14.2.3\t\n11.12.1.1\t\n11.12.1.2\t\n11.11.4.1\t\n"]


def test_hadoops_partitioner_example(stream):
    options = "mapreduce.partition.keypartitioner.options=-k1,2"
    ran = stream(ADDRESSES, *HADOOP, "-D", options, "--reducers", 12)
    for group in (b"11.11.4.1\t\n", b"11.12.1.1\t\n11.12.1.2\t\n", b"11.14.2.2\t\n11.14.2.3\t\n"):
        assert sum(group in part for part in ran.parts) == 1


@pytest.mark.parametrize("specs", ["2,2n", "2,2nr 1,1", "1,1r 3,3n", "3 1,1r", "1.2,1.3 2.2,2r", "1,2r"])
def test_sort_keys_order_as_gnu_sort_does(stream, specs):
    rng = random.Random(specs)
    numbers = [*NUMBERS, str(2**70), str(2**70 + 1), str(-(2**70)), str(-(2**70) - 1)]
    rows = [(rng.choice(WORDS), rng.choice(numbers), rng.choice(numbers)) for _ in range(600)]
    data = "".join(";".join(row) + "\n" for row in rows).encode()
    flags = [f"--sort-key={spec}" for spec in specs.split()]
    ran = stream(data, "--mapper", "cat", "--separator", ";", "--key-fields", 3, "--reducers", 1, *flags)
    gnu = subprocess.run(
        ["sort", "-t;", *(f"-k{spec}" for spec in specs.split())], input=data, capture_output=True
    )
    assert ran.parts == [gnu.stdout.replace(b"\n", b";\n")]


def test_blocks_of_plain_digits_sort_among_the_others(stream):
    files = {"digits": b"010\n9\n\n100\n", "mixed": b"9.5\n-1\n10.0\n0.1\n"}
    ran = stream(files, "--mapper", "cat", "--sort-key", "1n", "--reducers", 1)
    assert ran.parts == [b"-1\t\n\t\n0.1\t\n9\t\n9.5\t\n010\t\n10.0\t\n100\t\n"]


def test_a_partition_key_keeps_the_order_of_the_whole_key(stream):
    rng = random.Random(2)
    rows = [(f"{rng.randrange(50):02}", f":g{rng.randrange(20)}", f"v::{n}") for n in range(1000)]
    data = "".join("::".join(row) + "\n" for row in rows).encode()
    keys = ["--separator", "::", "--key-fields", 2, "--partition-key", "2,2"]
    ran = stream(data, "--mapper", "cat", "--combiner", "cat", *keys, "--reducers", 4, "--maps", 3)
    parts = [[tuple(line.split("::", 2)) for line in part.decode().splitlines()] for part in ran.parts]
    groups = [{row[1] for row in part} for part in parts]
    assert sum(map(len, groups)) == 20
    assert sum(map(bool, groups)) > 1
    for part, own in zip(parts, groups, strict=True):
        assert part == sorted((row for row in rows if row[1] in own), key=lambda row: "::".join(row[:2]))


def test_a_combiner_prints_lines_like_those_it_reads(stream):
    flags = ["-D", "stream.map.output.field.separator=.", "-D", "stream.num.map.output.key.fields=2"]
    ran = stream(b"b.a.1.x\na.b.2\n", "--mapper", "cat", "--combiner", "cat", "--reducers", 1, *flags)
    assert ran.parts == [b"a.b\t2\nb.a\t1.x\n"]
