"""From `asyncmr run --on ssh://` to its first task, on hosts that have asyncmr already."""

import time
from statistics import median

import pytest

from tests.bench.timing import Runs
from tests.clusters.box import Box, require
from tests.clusters.client import User
from tests.clusters.hosts import SSH_PROGRAMS, lay_out_disks, set_up_ssh, ssh_host
from tests.fleet import output_lines

JOB = """
import time
import asyncmr as mr
job = mr.Job(map=lambda line: [("began", time.time())], reduce=mr.min)
"""


def run(work):
    try:
        require(*SSH_PROGRAMS)
    except pytest.skip.Exception as reason:
        print(f"skipped: {reason}")
        return
    with Box() as box:
        lay_out_disks(box)
        set_up_ssh(box)
        hosts = [ssh_host(box, name).name for name in ("big1", "big2")]
        for disk, label in (("mnt", "served"), ("srv", "shared")):
            user = User(box, box.folder / disk / "work", f"/{disk}/work")
            (user.folder / "job.py").write_text(JOB)
            (user.folder / "in.txt").write_text("a line\n")
            if disk == "mnt":
                _install(user, hosts)
            first, whole = map(median, zip(*(_times(user, hosts) for _ in range(Runs.count)), strict=True))
            target = "at most 3 s" if first <= 3 else "at most 3 s, MISSED"
            print(f"2 hosts, {label} files: first task at {first:.2f} s ({target}), end at {whole:.2f} s")


def _install(user, hosts):
    seconds = [_times(user, [host])[0] for host in hosts]
    print(f"1 host that has only Python: the first task after {median(seconds):.1f} s")


def _times(user, hosts):
    began = time.time()
    user.run("run", "job.py", "in.txt", "-o", "out", "--overwrite", "--on", f"ssh://{','.join(hosts)}")
    ended = time.time()
    (line,) = output_lines(user.folder / "out")
    return float(line.split()[1]) - began, ended - began
