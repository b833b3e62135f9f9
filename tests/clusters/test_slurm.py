"""`--on slurm`, with a real slurmctld and slurmd on three nodes of one core."""

import re
import sys

import pytest

from tests.clusters import corpus
from tests.clusters.box import Box, inner, require, require_control_groups
from tests.clusters.client import GATED_JOB, User
from tests.clusters.hosts import SLURM_PROGRAMS, lay_out_disks, slurm_nodes
from tests.fleet import WORKLOADS, output_lines, wait_until

WORDCOUNT = ("run", WORKLOADS / "wordcount.py", "in.txt", "-o", "out")
COUNTS = ["a\t2", "b\t1", "c\t1"]


@pytest.fixture(scope="module")
def box():
    require(*SLURM_PROGRAMS, "curl")
    require_control_groups()  # slurmd wants them mounted, though nothing is confined here.
    with Box(control_groups=True) as opened:
        lay_out_disks(opened)
        yield opened


@pytest.fixture(scope="module")
def nodes(box):
    return {node.name: node for node in slurm_nodes(box, 3)}


@pytest.fixture
def user(box, nodes, request):
    """Works on the shared disk. Afterwards nothing may be left anywhere."""
    name = re.sub(r"\W", "_", request.node.name)
    user = User(box, box.folder / "srv" / name, f"/srv/{name}", {"ASYNCMR_SCRATCH_DIR": "/var/tmp"})
    (user.folder / "in.txt").write_text("a b\nc a\n")
    (user.folder / "gated.py").write_text(GATED_JOB)
    yield user
    for mark in (*box.folder.glob("srv/began-*"), *box.folder.glob("srv/go")):
        mark.unlink()
    user.leave()
    wait_for_nothing_left(user)
    assert [node.scratch() for node in nodes.values()] == [[], [], []]
    assert list(box.folder.glob(".local/state/asyncmr/*")) == list(user.folder.glob("slurm-*")) == []


def queue(user, *flags):
    return user.box.run("squeue", "--noheader", "--array", *flags).stdout.splitlines()


def wait_for_nothing_left(user):
    wait_until(lambda: not (user.own_processes() or queue(user)), 40, "the end of every process and job")


def start_gated(user, *flags):
    run = user.start("run", "gated.py", "in.txt", "-o", "out", "--on", "slurm", *flags)
    wait_until(lambda: list(user.box.folder.glob("srv/began-*")), 120, "a task")
    return run


def test_corpus_is_right_though_a_worker_is_killed(user, nodes):
    expected = corpus.write_input(user.folder / "raw")
    options = "--on-option", "partition=all", "--on-option", "time=7"
    run = user.start("run", corpus.JOB, "raw", "-o", "out", "--on", "slurm", "--workers", 3, *options)
    name = run.busy_worker()
    assert set(queue(user, "--format=%P %l")) == {"all 7:00"}
    (worker,) = nodes[name.partition(":")[0]].processes("-m asyncmr.worker")
    worker.kill()
    run.wait_for_loss(name)
    run.succeed()
    assert queue(user) == []
    assert corpus.read_output(user.folder / "out") == expected


def test_work_starts_with_the_first_worker_and_is_cut_for_all(user):
    (user.folder / "in.txt").write_text("some words to count\n" * 4_000_000)
    flags = "--on", "slurm", "--workers", 12, "--on-option", "nodelist=node1"
    launched = user.run(*WORDCOUNT, *flags).stderr
    here, alone = (user.run(*WORDCOUNT, "--overwrite", "--sequential", "--slots", n).stderr for n in (12, 1))
    tasks = [re.search(r"\d+ map tasks? and \d+ reduce", said)[0] for said in (launched, here, alone)]
    assert tasks[0] == tasks[1] != tasks[2]


def test_nothing_stays_after_kill_9_and_the_token_is_hidden(user, nodes):
    run = start_gated(user, "--workers", 5)
    run.daemon.wait_for_log("2 of 5 workers wait in Slurm's job")
    token = nodes["node1"].processes("-m asyncmr.worker")[0].environ()["ASYNCMR_TOKEN"]
    assert not [each for each in user.box.processes() if token in " ".join(each.cmdline())]
    assert token not in user.box.shell("scontrol show job --details")
    open_files = user.box.shell(
        "find . /var/lib/slurm* -type d ! -perm -o=x -prune -o -type f -perm -o=r -print"
    )
    assert user.box.run("grep", "-slFf-", *open_files.split(), input=token, check=False).stdout == ""
    run.process.kill()
    wait_for_nothing_left(user)
    assert {path.name for path in user.folder.rglob("*")} <= {"in.txt", "gated.py", "out"}


def test_the_jobs_end_by_themselves_if_the_keeper_is_killed_too(user):
    run = start_gated(user, "--workers", 4)
    user.keeper().kill()
    run.process.kill()
    wait_for_nothing_left(user)
    user.run(*WORDCOUNT, "--on", "slurm", "--overwrite")  # It deletes the logs of the killed one.


def test_a_refusal_or_failing_workers_end_the_run_with_the_cause(user):
    refused = user.run(*WORDCOUNT, "--on", "slurm", "--on-option", "partition=x; reboot", check=False)
    assert refused.returncode == 1 and "invalid partition specified: x; reboot" in refused.stderr
    broken = "--on-option", "export=ALL,ASYNCMR_SCRATCH_DIR=/proc/none"
    failed = user.run(*WORDCOUNT, "--on", "slurm", "--workers", 2, *broken, check=False)
    assert failed.returncode == 1
    assert re.search(r"no worker is left.*FAILED(\n.*)*cannot write scratch files", failed.stderr)


def test_a_run_that_loses_its_allocation_says_so_and_leaves_no_files(user):
    run = start_gated(user)
    user.box.run("scancel", "--me")
    assert run.daemon.process.wait(120) == 1
    assert re.search("asyncmr: no worker is left.*CANCELLED", run.daemon.log), run.daemon.log
    assert {path.name for path in user.folder.rglob("*")} <= {"in.txt", "gated.py", "out"}


def test_a_job_that_waits_in_the_queue_says_why_and_goes_with_its_client(user):
    run = user.start(*WORDCOUNT, "--on", "slurm", "--on-option", "partition=closed")
    run.daemon.wait_for_log("1 of 1 workers wait .*: PartitionDown")
    run.process.kill()
    wait_for_nothing_left(user)


def test_a_missing_input_does_not_wait_for_the_queue(user):
    paths = "absent.txt", "-o", "out"
    done = user.run(*WORDCOUNT[:2], *paths, "--on", "slurm", "--on-option", "partition=closed", check=False)
    assert done.returncode == 2 and "absent.txt" in done.stderr


def test_up_and_down_with_files_that_only_the_client_has(user):
    user.run("up", "--on", "slurm", "--workers", 2)
    apart = User(user.box, user.box.folder / "mnt/apart", "/mnt/apart")
    (apart.folder / "in.txt").write_text("a b\nc a\n")
    apart.run(*WORDCOUNT, "--serve-files")
    assert sorted(output_lines(apart.folder / "out")) == COUNTS
    user.run("wait", user.run(*WORDCOUNT, "--detach").stdout.strip())
    assert sorted(output_lines(user.folder / "out")) == COUNTS
    assert len(queue(user)) == 2
    user.run("down")
    assert queue(user) == []


def test_a_worker_whose_master_is_on_its_own_machine_does_not_advertise_loopback(user, nodes):
    def start(node, *command):
        env = {"ASYNCMR_TOKEN": "a-token-for-tests"}
        return user.box.start(command[0], *nodes[node].entering, sys.executable, "-m", *command, env=env)

    daemons = [start("node1", "asyncmr.master", "--host=0.0.0.0", "--state-dir=/mnt/state")]
    daemons.append(start("node1", "asyncmr.worker", "--master=http://node1:7420", "--port=7421"))
    daemons[1].wait_for_log("serving on http://node1:7421")
    assert nodes["node2"].shell("curl -s http://node1:7421/healthz").startswith("ok")
    for daemon in reversed(daemons):
        inner(daemon).terminate()
        daemon.process.wait()
