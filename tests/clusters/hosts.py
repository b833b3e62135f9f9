"""Machines in a box, each with its own address, host name, `/mnt` and `/var/tmp`. They share `/srv`."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.clusters.box import ADDRESS, SYSTEM_PATH, inner
from tests.fleet import ROOT, wait_until

SSH_PROGRAMS = ("ssh", "sshd", "ssh-keygen", "iptables")


def lay_out_disks(box):
    """The head has a `/mnt` of its own too. Both are also below `box.folder`, for the tests to look at."""
    box.shell("mkdir -m 1777 mnt srv; mount --bind mnt /mnt; mount --bind srv /srv")


class Host:
    def __init__(self, box, name):
        self.box, self.name, self.folder = box, name, box.folder / name
        number = len(box.shell("cat /etc/hosts").splitlines()) + 10
        self.address = f"{ADDRESS.rpartition('.')[0]}.{number}"
        box.shell(f"mkdir -p -m 1777 {name}/mnt {name}/var-tmp; echo {self.address} {name} >> /etc/hosts")
        script = f"hostname {name}; mount --bind {name}/mnt /mnt; mount --bind {name}/var-tmp /var/tmp"
        script += "; echo ready as $$; exec sleep infinity"
        daemon = box.start(name, "unshare", "--net", "--mount", "--uts", "sh", "-ec", script)
        self._pid = daemon.wait_for_log(r"ready as (\d+)\n")[1]
        self._network = os.readlink(f"/proc/{inner(daemon).pid}/ns/net")
        box.shell(f"ip link add {name} up master lan type veth peer name eth0 netns {self._pid}")
        self.shell(f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up")

    @property
    def entering(self):
        """What goes before a command of the box, to run it on this host."""
        return ["nsenter", f"--target={self._pid}", "--net", "--mount", "--uts"]

    def shell(self, script):
        return self.box.run(*self.entering, "sh", "-euc", script).stdout

    def processes(self, word="asyncmr."):
        """Those on this host with the word in their command line."""
        found = []
        for process in self.box.processes():
            with suppress(OSError, psutil.Error):
                is_here = os.readlink(f"/proc/{process.pid}/ns/net") == self._network
                if is_here and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def scratch(self):
        return list((self.folder / "var-tmp").iterdir())


def set_up_ssh(box):
    """The head's `ssh` gets a key. Only ssh passes between it and the hosts, and only from its side."""
    box.shell(
        "mkdir /run/sshd /run/keys; cd /run/keys"
        "; for key in user host; do ssh-keygen -qt ed25519 -N '' -f $key; done"
        '; echo "* $(cat host.pub)" > known'
        "; printf 'IdentityFile /run/keys/user\\nUserKnownHostsFile /run/keys/known\\n' > /etc/ssh/ssh_config"
        "; iptables -A INPUT -i lan -m conntrack --ctstate NEW -j DROP"
        "; iptables -A OUTPUT -o lan -p tcp ! --dport 22 -j DROP"
    )


def ssh_host(box, name, home="/mnt/home", hidden=()):
    """A host with sshd and Python, and neither this checkout nor its environment. `hidden` go too."""
    host = Host(box, name)
    for folder in dict.fromkeys(map(str, (sys.prefix, ROOT, *hidden))):
        if not Path(sys.base_prefix).is_relative_to(folder) or folder in hidden:
            host.shell(f"mount -t tmpfs none {shlex.quote(folder)}")
    host.shell(f"mkdir -p {home}")
    settings = ["PidFile=none", "StrictModes=no", "AuthorizedKeysFile=/run/keys/user.pub"]
    settings += [
        "PasswordAuthentication=no",
        f"SetEnv=HOME={home} PATH={SYSTEM_PATH} UV_PYTHON_DOWNLOADS=never",
    ]
    sshd = ["/usr/sbin/sshd", "-De", "-f/dev/null", "-h/run/keys/host", *(f"-o{each}" for each in settings)]
    box.start(f"{name}-sshd", *host.entering, *sshd).wait_for_log("listening")
    return host


SLURM_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
_SLURM_SETTINGS = """\
ClusterName=box
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/var/lib/slurm
SlurmdSpoolDir=/var/lib/slurmd-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldPidFile=/run/slurmctld.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
MpiDefault=none
NodeName={names} CPUs=1
PartitionName=all Nodes=ALL Default=YES MaxTime=60
PartitionName=closed Nodes=ALL State=DOWN
"""


def slurm_nodes(box, count):
    """Nodes of one core each, whose names lead to loopback on themselves, as on Debian."""
    nodes = [Host(box, f"node{number}") for number in range(1, count + 1)]
    settings = _SLURM_SETTINGS.format(names=",".join(node.name for node in nodes))
    box.run("sh", "-c", "mkdir -p /etc/slurm; cat > /etc/slurm/slurm.conf", input=settings)
    box.shell(
        "mkdir /run/munge /var/lib/munge /var/lib/slurm"
        "; (umask 077; head -c 64 /dev/urandom > /run/munge/key)"
        "; munged --force --key-file=/run/munge/key --log-file=/var/log/munged 2> /dev/null"
    )
    box.start("slurmctld", "slurmctld", "-D")
    for node in nodes:
        node.shell(
            f"sed 's/^{node.address} /127.0.1.1 /' /etc/hosts > /mnt/hosts"
            "; mount --bind /mnt/hosts /etc/hosts"
        )
        box.shell(f"mkdir /var/lib/slurmd-{node.name}")
        box.start(f"{node.name}-slurmd", *node.entering, "slurmd", "-D", "-N", node.name)
    idle = ("sinfo", "--noheader", "--partition=all", "--states=idle", "--format=%D")
    wait_until(lambda: box.run(*idle, check=False).stdout.strip() == str(count), what="idle nodes")
    return nodes
