"""The command itself, on real masters and workers."""

import json
import random
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.fleet import Fleet, asyncmr, is_alive, output_lines, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("streaming") / "fleet") as fleet:
        yield fleet.start(workers=2)


@pytest.mark.long
def test_an_unchanged_mrjob_script_of_two_steps(cluster, tmp_path):
    pytest.importorskip("mrjob.job", exc_type=ImportError, reason="mrjob needs distutils and pipes")
    rng = random.Random(3)
    words = {name: [f"é{int(rng.expovariate(0.2))}" for _ in range(600)] for name in ("a.txt", "b.txt")}
    for name, own in words.items():
        (tmp_path / name).write_text(
            "".join(f"{one} {two}\n" for one, two in zip(own[::2], own[1::2], strict=True))
        )
    shutil.copy(Path(__file__).with_name("mr_words.py"), tmp_path)
    for step, inputs, roles in ((0, words, "mapper combiner reducer"), (1, ["step-0"], "mapper reducer")):
        script = f"{shlex.quote(sys.executable)} mr_words.py --step-num={step}"
        commands = [f"--{role}={script} --{role}" for role in roles.split()]
        flags = ["--include", "mr_words.py", "--maps", 2, "--reducers", 2]
        done = cluster.cli("stream", *inputs, "-o", f"step-{step}", *commands, *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    found = dict(map(json.loads, line.split("\t")) for line in output_lines(tmp_path / "step-1"))
    assert found == {
        name: sorted(([count, word] for word, count in Counter(own).items()), reverse=True)[:3]
        for name, own in words.items()
    }
    assert json.loads((tmp_path / "step-0/_SUCCESS").read_text())["counters"]["input.lines"] == 600


def test_a_shipped_program_runs_by_name_and_a_failed_attempt_counts_for_nothing(tmp_path):
    (tmp_path / "in").write_text("b\na\nb\n")
    (tmp_path / "suffix").write_text("!")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/shout").write_text(
        '#!/bin/sh\nsed "s/$/$(cat suffix)/"\necho reporter:counter:runs,mapper,1 >&2\n'
        'case $mapreduce_task_attempt_id in *_0) exit 1;; esac\ntouch "$RETRIED"\n'
    )
    flags = ["--include", "bin/shout", "--include", "suffix", "--env", f"RETRIED={tmp_path}/retried"]
    done = asyncmr(
        "stream", "in", "-o", "out", "--mapper", "shout", "--reducer", "uniq", *flags, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert output_lines(tmp_path / "out") == ["a!\t", "b!\t"]
    assert (tmp_path / "retried").exists()
    assert json.loads((tmp_path / "out/_SUCCESS").read_text())["counters"]["runs.mapper"] == 1


@pytest.mark.long
def test_a_silent_command_times_out_and_is_killed(cluster, tmp_path):
    (tmp_path / "in").write_text("a\n")
    mapper = f"sleep 600 & echo $! > {tmp_path}/pid; wait"
    flags = ["--task-timeout", 1.5, "--max-attempts", 1]
    done = cluster.cli("stream", tmp_path / "in", "-o", tmp_path / "out", "--mapper", mapper, *flags)
    assert done.returncode == 1
    assert "progress" in done.stderr
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not any(is_alive(each) for each in psutil.process_iter() if each.pid == pid))
