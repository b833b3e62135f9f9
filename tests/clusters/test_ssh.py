"""`--on ssh://`, with real sshd on hosts that have their own disks and cannot dial the client."""

import json
import re
import shutil
import signal
import stat
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.clusters import corpus
from tests.clusters.box import Box, require
from tests.clusters.client import GATED_JOB, User
from tests.clusters.hosts import SSH_PROGRAMS, Host, lay_out_disks, set_up_ssh, ssh_host
from tests.fleet import WORKLOADS, output_lines, wait_until
from tests.packages.wheels import wheel

WORDCOUNT, BOTH = WORKLOADS / "wordcount.py", "ssh://big1,big2"
TEXT = "".join(f"{'a' * (n % 7 + 1)} and {'b' * (n % 13 + 1)}\n" for n in range(500))
COUNTS = sorted(f"{word}\t{count}" for word, count in Counter(TEXT.split()).items())


@pytest.fixture(scope="module")
def box():
    require(*SSH_PROGRAMS, "curl")
    with Box() as opened:
        lay_out_disks(opened)
        set_up_ssh(opened)
        yield opened


@pytest.fixture(scope="module")
def hosts(box):
    """These two share a home."""
    return {name: ssh_host(box, name, home="/srv/home") for name in ("big1", "big2")}


@pytest.fixture
def user(box, hosts, request):
    """Works on the head's own disk. Afterwards nothing may be left anywhere."""
    name = re.sub(r"\W", "_", request.node.name)
    user = User(box, box.folder / "mnt" / name, f"/mnt/{name}")
    (user.folder / "in.txt").write_text(TEXT)
    (user.folder / "gated.py").write_text(GATED_JOB)
    yield user
    for mark in (*box.folder.glob("srv/began-*"), *box.folder.glob("srv/go")):
        mark.unlink()
    user.leave()
    wait_until(lambda: not user.own_processes(), 30, "the end of every process")
    assert [host.scratch() for host in hosts.values()] == [[], []]
    assert list(box.folder.glob("var-tmp/*")) == list(box.folder.glob(".local/state/asyncmr/*")) == []


def count_words(user, *flags, output="out", check=True):
    done = user.run("run", WORDCOUNT, "in.txt", "-o", output, *flags, check=check)
    assert done.returncode or sorted(output_lines(user.folder / output)) == COUNTS
    return done


def start_gated(user, *flags):
    run = user.start("run", "gated.py", "in.txt", "-o", "out", *flags)
    wait_until(lambda: len(list(user.box.folder.glob("srv/began-*"))) == 2, 120, "a task on each host")
    return run


def test_overlapping_runs_install_once_in_a_shared_home(user):
    shutil.rmtree(user.box.folder / "srv/home/.cache", ignore_errors=True)
    runs = [user.start("run", WORDCOUNT, "in.txt", "-o", f"out{n}", "--on", BOTH) for n in range(2)]
    assert "".join(run.succeed() for run in runs).count("Installing asyncmr") == 1
    assert [sorted(output_lines(user.folder / f"out{n}")) for n in range(2)] == [COUNTS, COUNTS]
    assert len(list(user.box.folder.glob("srv/home/.cache/asyncmr/ssh/*/"))) == 1
    assert "Installing" not in count_words(user, "--on", BOTH).stderr


def test_corpus_is_right_though_a_worker_is_killed(user, hosts):
    expected = corpus.write_input(user.folder / "raw")
    run = user.start("run", corpus.JOB, "./raw", "-o", "./out", "--on", BOTH, "--slots", 1)
    name = run.busy_worker()
    (worker,) = hosts[name].processes("-m asyncmr.worker")
    worker.kill()
    run.wait_for_loss(name)
    run.succeed()
    assert corpus.read_output(user.folder / "out") == expected


def test_a_host_whose_connection_drops_comes_back(user, hosts):
    run = start_gated(user, "--on", BOTH)
    for process in hosts["big1"].processes("sshd: root"):
        process.kill()
    run.daemon.wait_for_log("Going on without big1 for now: the connection was lost")
    run.wait_for_workers(lambda it: it["lost_workers"] and len(it["workers"]) == 2, "big1's return")
    (user.box.folder / "srv/go").touch()
    run.succeed()
    assert sorted(output_lines(user.folder / "out")) == sorted(f"{it}\t1" for it in set(TEXT.splitlines()))


@pytest.mark.parametrize("ending", ["kill", "interrupt", "kill the keeper too"])
def test_nothing_stays_however_the_client_ends(user, ending):
    run = start_gated(user, "--on", BOTH)
    assert list(user.folder.glob("_asyncmr-*")) and list(user.folder.glob("out/_temporary"))
    if ending == "kill the keeper too":
        user.keeper().kill()
    run.process.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    wait_until(lambda: not user.own_processes(), 30, "the end of every process")
    assert {path.name for path in user.folder.rglob("*")} <= {"in.txt", "gated.py", "out"}


def test_the_token_is_in_no_command_line_or_open_file(user, hosts):
    run = start_gated(user, "--on", BOTH)
    token = hosts["big1"].processes("-m asyncmr.worker")[0].environ()["ASYNCMR_TOKEN"]
    assert not [each for each in user.box.processes() if token in " ".join(each.cmdline())]
    assert user.box.run("grep", "-rlFf-", "--exclude-dir=lib", ".", input=token, check=False).stdout == ""
    (user.box.folder / "srv/go").touch()
    assert token not in run.succeed()


def test_files_are_served_only_where_the_hosts_lack_them(user):
    """A host has a file of that name too, with other words."""
    box = user.box
    for host in ("big1", "big2"):
        (box.folder / host / "mnt" / user.folder.name).mkdir()
        (box.folder / host / "mnt" / user.folder.name / "in.txt").write_text(TEXT.replace("and", "not"))
    count_words(user, "--on", BOTH)

    sharing = User(box, box.folder / "srv/shared", "/srv/shared")
    (sharing.folder / "in.txt").write_text(TEXT)
    (sharing.folder / "gated.py").write_text(GATED_JOB)
    run = start_gated(sharing, "--on", BOTH)
    assert not [each for each in user.own_processes() if "file_process" in " ".join(each.cmdline())]
    (box.folder / "srv/go").touch()
    run.succeed()


def test_a_host_that_cannot_be_used_is_named_and_the_rest_go_on(user):
    Host(user.box, "deaf")
    said = count_words(user, "--on", "ssh://nowhere,deaf,big2").stderr
    assert re.search(r"without nowhere: .*\n.*resolve hostname", said), said
    assert re.search(r"without deaf: .*\n.*Connection refused", said), said

    done = count_words(user, "--on", "ssh://nowhere,deaf", "--json", output="none", check=False)
    assert done.returncode == 1 and "no host can be used" in done.stderr
    assert all(cause in json.loads(done.stdout)["error"] for cause in ("resolve hostname", "refused"))
    assert not (user.folder / "none").exists()


def test_a_host_with_another_python_says_so(user):
    others = {str(path.resolve().parents[1]) for path in Path("/usr/local/bin").glob("python3.*")}
    old = ssh_host(user.box, "old", hidden=sorted({sys.base_prefix, *others} - {"/usr", "/usr/local"}))
    done = count_words(user, "--on", "ssh://old", check=False)
    assert done.returncode == 1
    assert re.search(rf"has Python 3\.\d+\.\d+ and this run needs 3\.{sys.version_info.minor}", done.stderr)
    assert [path.name for path in old.folder.glob("mnt/home/.cache/asyncmr/ssh/*")] == ["lock"]


def test_up_and_down(user, hosts):
    assert "2 workers" in user.run("up", "--on", BOTH, "--slots", 1).stderr
    (state,) = user.box.folder.glob(".local/state/asyncmr/up-*")
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert "already" in user.run("up", "--on", BOTH, check=False).stderr

    runs = [user.start("run", WORDCOUNT, "in.txt", "-o", f"out{n}") for n in range(2)]
    assert all("the cluster of `asyncmr up`" in run.succeed() for run in runs)
    assert [sorted(output_lines(user.folder / f"out{n}")) for n in range(2)] == [COUNTS, COUNTS]
    assert "asyncmr up" not in count_words(user, "--slots", 1).stderr
    assert user.run("jobs").stdout.count("succeeded") == 2

    run = start_gated(user, "--overwrite")
    user.run("down")
    assert run.daemon.process.wait(60) == 1
    assert not any(host.processes() for host in hosts.values())
    assert "No cluster" in user.run("down").stderr


def test_down_after_the_keeper_has_died(user):
    user.run("up", "--on", BOTH)
    user.keeper().kill()
    wait_until(lambda: not user.own_processes(), 30, "the end of every process")
    assert "run `asyncmr down`" in count_words(user, check=False).stderr


def test_a_shared_connection_is_used_and_keeps_no_forwarded_port(user, hosts):
    path = "ControlPath=/run/shared-connection"
    user.box.run("sh", "-c", f"ssh -MNf -o{path} big1 > /dev/null 2>&1")
    try:
        ports = hosts["big1"].shell("ss -Hltn")
        count_words(user, "--on", "ssh://big1", "--on-option", path, "--on-option", "PubkeyAuthentication=no")
        assert hosts["big1"].shell("ss -Hltn") == ports
    finally:
        user.box.run("ssh", "-Oexit", f"-o{path}", "big1")


@pytest.mark.parametrize("firewall", ["REJECT", "DROP"])
def test_hosts_that_cannot_reach_each_other_shuffle_through_the_client(user, hosts, firewall):
    rule = f"INPUT -i eth0 -p tcp --syn ! --dport 22 -j {firewall}"
    for host in hosts.values():
        host.shell(f"iptables -A {rule}")
    try:
        expected = corpus.write_input(user.folder / "raw")
        done = user.run("run", corpus.JOB, "raw", "-o", "out", "--on", BOTH, "--slots", 1)
        assert "shuffle passes through this machine" in done.stderr
        assert corpus.read_output(user.folder / "out") == expected
    finally:
        for host in hosts.values():
            host.shell(f"iptables -D {rule}")


def test_a_job_brings_its_packages(user):
    wheel(user.box.folder / "srv/wheels", "tiny", "1.2")
    (user.folder / "needs.txt").write_text("--no-index\n--find-links /srv/wheels\ntiny\n")
    job = "import tiny, asyncmr as mr\njob = mr.Job(map=lambda _: [(tiny.VERSION, 1)], reduce=mr.sum)"
    (user.folder / "job.py").write_text(job)
    user.run("run", "job.py", "in.txt", "-o", "out", "--requirements", "needs.txt", "--on", "ssh://big1")
    assert output_lines(user.folder / "out") == ["1.2\t500"]


@pytest.mark.parametrize("flags", [["--run-id", "daily"], ["--resume"]], ids=["run-id", "resume"])
def test_the_same_command_again_finishes_a_killed_run(user, flags):
    start_gated(user, "--on", BOTH, *flags).process.kill()
    wait_until(lambda: not user.own_processes(), 30, "the end of every process")
    (user.box.folder / "srv/go").touch()
    said = user.run("run", "gated.py", "in.txt", "-o", "out", "--on", BOTH, *flags).stderr
    assert "Resuming" in said, said
    assert sorted(output_lines(user.folder / "out")) == sorted(f"{it}\t1" for it in set(TEXT.splitlines()))
    assert {path.name for path in user.folder.iterdir()} == {"in.txt", "gated.py", "out"}
