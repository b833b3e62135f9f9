"""A job file's packages, in the commands that run it on this machine."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import asyncmr as mr
from tests.fleet import asyncmr, output_lines
from tests.packages.wheels import wheel
from tests.user import write

JOB = """
import asyncmr as mr
import tiny

HERE = tiny.VERSION
job = mr.Job(map=lambda line: [f"{HERE} {tiny.VERSION}"])
"""
LOCAL = "--no-index\n--find-links wheels\n"


def block(*dependencies, more=""):
    lines = [f"dependencies = {json.dumps(dependencies)}", *more.splitlines()]
    return "".join(f"# {line}\n" for line in ["/// script", *lines, "///"])


def test_a_job_file_may_import_at_its_top_what_its_block_lists(call, index, caplog):
    more = f'requires-python = "==3.11.*"\n[[tool.uv.index]]\nurl = "{index.url}"\ndefault = true'
    write({"job.py": block("tiny<2", "asyncmr[cloud]>=0.1", more=more) + JOB})
    code, printed = call("run", "job.py", "in", "-o", "out")
    assert code == 0, printed
    assert output_lines("out") == ["1.0 1.0"]
    assert "Installing 2 packages: tinier 1.0, tiny 1.0" in caplog.text
    assert len(index.downloads) == 2
    assert not [path for path in index.requests if "asyncmr" in path]


@pytest.mark.parametrize(
    "command", [["run", "--sequential"], pytest.param(["check"], marks=pytest.mark.long)]
)
def test_the_flag_wins_over_the_block(call, wheels, command):
    write({"job.py": block("absent") + JOB, "needs.txt": LOCAL + "tiny"})
    code, printed = call(command[0], "job.py", "in", "-o", "out", "--requirements=needs.txt", *command[1:])
    assert code == 0, printed
    assert "Nothing found" in printed if command == ["check"] else output_lines("out") == ["2.0 2.0"]


@pytest.mark.long
def test_a_streaming_command_finds_the_packages_and_their_commands(call, wheels):
    write({"needs.txt": LOCAL + "tiny==1.0"})
    mapper = "tiny; python3 -c 'import tiny, asyncmr; print(tiny.__name__)'"
    flags = ["--mapper", mapper, "--requirements", "needs.txt", "--sequential"]
    code, printed = call("stream", "in", "-o", "out", *flags)
    assert code == 0, printed
    assert output_lines("out") == ["1.0", "tiny"]


@pytest.mark.parametrize("top", [block("asyncmr", "xxhash>=1"), block("no such thing!"), block(more="[")])
def test_a_block_needs_no_index_for_what_is_installed(call, wheels, top, tmp_path, caplog):
    write({"job.py": top + "import asyncmr as mr\njob = mr.Job(map=str.split)"})
    code, printed = call("run", "job.py", "in", "-o", "out", "--sequential")
    assert code == 0, printed
    assert ("is malformed" in caplog.text) == ("asyncmr" not in top)
    assert not list(tmp_path.glob("environments/*/venv"))


@pytest.mark.long
@pytest.mark.parametrize("source", ["from entry import job", "from entry import *", None])
def test_a_job_keeps_a_parameter_called_requirements(call, wheels, source):
    entry = "def job(requirements: str): return mr.Job(map=lambda line: [requirements])"
    write({"entry.py": entry, "job.py": source or entry})
    code, printed = call("run", "job.py", "in", "-o", "out", "--requirements", "none", "--sequential")
    assert code == 0, printed
    assert output_lines("out") == ["none"]


@pytest.mark.long
def test_a_helper_with_such_a_parameter_leaves_the_flag_alone(call, wheels):
    write({"job.py": JOB + "def helper(requirements): ...", "needs.txt": LOCAL + "tiny"})
    code, printed = call("run", "job.py", "in", "-o", "out", "--requirements", "needs.txt", "--sequential")
    assert code == 0, printed
    assert output_lines("out") == ["2.0 2.0"]


@pytest.mark.long
def test_the_client_and_its_tasks_both_get_another_version_of_what_asyncmr_uses(wheels):
    folder = Path(find_spec("xxhash").origin).parent
    files = {f"xxhash/{path.name}": path.read_bytes() for path in folder.iterdir() if path.is_file()}
    files["xxhash/__init__.py"] += b"\nVERSION = '99.0'\n"
    wheel(wheels, "xxhash", "99.0", files=files)
    write({"job.py": JOB.replace("tiny", "xxhash"), "needs.txt": LOCAL + "xxhash==99"})
    done = asyncmr("run", "job.py", "in", "-o", "out", "--requirements", "needs.txt", "--json")
    assert json.loads(done.stdout)["state"] == "succeeded", done.stderr
    assert output_lines("out") == ["99.0 99.0"]


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ("absent", "absent was not found"),
        ("tiny==1.0\ntiny==2.0", "tiny==1.0 and tiny==2.0"),
        ("xxhash==0.1", "Besides those, asyncmr itself requires aiohttp"),
        pytest.param("xxhash==98", "asyncmr itself does not load", marks=pytest.mark.long),
        ("not a requirement", "Couldn't parse requirement in `needs.txt`"),
        (None, "cannot read the file needs.txt"),
    ],
)
def test_bad_requirements_are_refused_before_the_job_starts(call, wheels, needs, message):
    wheel(wheels, "xxhash", "0.1")
    wheel(wheels, "xxhash", "98")
    write({"job.py": JOB} | ({"needs.txt": LOCAL + needs} if needs else {}))
    code, printed = call("run", "job.py", "in", "-o", "out", "--requirements", "needs.txt", "--sequential")
    assert code == 2
    assert message in " ".join(printed.split())


@pytest.mark.long
def test_a_sequential_run_refuses_a_package_that_is_loaded_in_another_version(call, wheels, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    write({"one": LOCAL + "tiny==1.0", "two": LOCAL + "tiny==2.0"})
    job = mr.Job(map=lambda line: [__import__("tiny").VERSION])
    try:
        mr.run(job, "in", "out", sequential=True, requirements="one")
        assert output_lines("out") == ["1.0"]
        with pytest.raises(mr.UsageError, match="already imported another version of tin"):
            mr.run(job, "in", "other", sequential=True, requirements="two")
    finally:
        for name in ("tiny", "tinier"):
            sys.modules.pop(name, None)


def test_an_empty_file_of_requirements_switches_the_block_off(call, wheels):
    write({"job.py": block("absent") + "import asyncmr as mr\njob = mr.Job(map=str.split)"})
    code, printed = call("run", "job.py", "in", "-o", "out", "--requirements", "/dev/null", "--sequential")
    assert code == 0, printed
    assert output_lines("out") == ["a"]
