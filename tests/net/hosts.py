"""Hosts as network namespaces on a bridge. The caller is root, in a network namespace of its own."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.fleet import wait_until

HUB = "10.77.0.1"


def _run(*words):
    subprocess.run(" ".join(words).split(), check=True)


def can_make_hosts():
    trial = "unshare --net ip link add hub type bridge && command -v nsenter tc"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


def make_hub():
    """The caller's own address on the network becomes `HUB`."""
    assert os.readlink("/proc/self/ns/net") != os.readlink(f"/proc/{os.getppid()}/ns/net")
    for command in (
        "link set lo up",
        "link add hub type bridge",
        f"addr add {HUB}/24 dev hub",
        "link set hub up",
    ):
        _run("ip", command)


class Host:
    def __init__(self, pid):
        self._pid = pid
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]
        _run(f"ip link add host{pid} type veth peer name eth0 netns {pid}")
        _run(f"ip link set host{pid} master hub up")
        self.run("ip link set lo up")
        self.run("ip link set eth0 up")

    def run(self, command):
        _run(*self.enter, command)

    def sent_bytes(self):
        counters = Path(f"/proc/{self._pid}/net/dev").read_text().partition("eth0:")[2].split()
        return int(counters[8])

    def move_to(self, number):
        self.run("ip addr flush dev eth0")
        self.run(f"ip addr add 10.77.0.{number}/24 dev eth0")


@contextmanager
def host(number):
    # It lasts until its input closes, so it also goes when this process is killed.
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        wait_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        made = Host(holder.pid)
        made.move_to(number)
        yield made
