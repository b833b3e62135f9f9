"""A private place for a test cluster: its own network, mounts, processes, host name and control groups.

The box is the machine `head`, with no route out. Kernel settings are read-only in it, but for those of its
own network. Killing its first process ends every process, mount and link in it.
"""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.fleet import Daemon, wait_until

ADDRESS = "10.61.0.1"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid", "--cgroup"]
_CONTROLLERS = ["blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids", "name=systemd"]
_GROUPS = Path("/sys/fs/cgroup")

_FURNISH = f"""
hostname head
for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 none $folder; done
mkdir -p etc/changes etc/work var-tmp
chmod 1777 var-tmp; mount --bind var-tmp /var/tmp
mount -t overlay -o lowerdir=/etc,upperdir=$PWD/etc/changes,workdir=$PWD/etc/work none /etc
rm -f /etc/hosts /etc/resolv.conf
printf '127.0.0.1 localhost\\n{ADDRESS} head\\n' > /etc/hosts
echo 'nameserver 127.0.0.1' > /etc/resolv.conf
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mount -t sysfs -o ro none /sys
ip link set lo up
ip link add lan up type bridge
ip address add {ADDRESS}/24 dev lan
"""


def require(*programs, path=SYSTEM_PATH):
    """Skip the test, unless a box can be made here and has these programs."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("private namespaces need root")
    if missing := [name for name in ("ip", "catatonit", *programs) if not shutil.which(name, path=path)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def require_control_groups():
    if not all((_GROUPS / name.removeprefix("name=") / "tasks").exists() for name in _CONTROLLERS):
        pytest.skip("a box has control groups of its own only with version 1")


class Box:
    """Commands run in `folder`, with only `env`. With `control_groups`, it may make groups below its own."""

    def __init__(self, control_groups=False):
        # Not under pytest's folder, where the paths of sockets would be too long.
        self.folder = Path(tempfile.mkdtemp(prefix="box-", dir="/tmp"))
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.folder), "LANG": "C.UTF-8"}
        self._wants_groups, self._groups, self._daemons, self._first = control_groups, [], [], None

    def __enter__(self):
        try:
            self._open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._first:
            self._first.kill()
        for daemon in self._daemons:
            with suppress(subprocess.TimeoutExpired):
                daemon.process.wait(20)
            daemon.kill()
        for group in self._groups:
            _remove_group(group)
        shutil.rmtree(self.folder, ignore_errors=True)

    def command(self, *words, env=None, cwd=None):
        """The command line that runs `words` in the box. Variables are in it, so they must not be secret."""
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items()]
        entering = ["nsenter", f"--target={self._first.pid}", *_NAMESPACES]
        clean = ["env", "-i", f"--chdir={cwd or self.folder}", *variables]
        return self._in_groups([*entering, *clean, *map(str, words)])

    def run(self, *words, env=None, cwd=None, check=True, input="", timeout=150):
        command = self.command(*words, env=env, cwd=cwd)
        done = subprocess.run(command, capture_output=True, text=True, input=input, timeout=timeout)
        assert not (check and done.returncode), f"{words} failed:\n{done.stdout}{done.stderr}"
        return done

    def shell(self, script):
        return self.run("sh", "-euc", script).stdout

    def start(self, name, *words, env=None, cwd=None):
        """A `Daemon`. Its `process` is `nsenter`, which passes no signal on: signal `inner(daemon)`."""
        log_path = self.folder / f"{name}-{len(self._daemons)}.log"
        self._daemons.append(Daemon(self.command(*words, env=env, cwd=cwd), log_path, None))
        return self._daemons[-1]

    def processes(self):
        """Every living process in the box, by its id on the machine."""
        ours, found = os.readlink(f"/proc/{self._first.pid}/ns/pid"), []
        in_pods = set(self._first.children(recursive=True))
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_ours = process in in_pods or os.readlink(f"/proc/{process.pid}/ns/pid") == ours
                if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def _open(self):
        if self._wants_groups:
            self._make_groups()
        unshare = ["unshare", *_NAMESPACES, "--kill-child", "--mount-proc", "catatonit", "-P"]
        # The box ends with the tests' process, even if that is killed.
        command = self._in_groups(["setpriv", "--pdeathsig=KILL", *unshare])
        self._daemons.append(Daemon(command, self.folder / "box.log", {"PATH": SYSTEM_PATH}))
        first = inner(self._daemons[0])
        wait_until(lambda: first.name() == "catatonit", what="the box")
        self._first = first
        self.shell(_FURNISH)
        if self._groups:
            self.shell(f"mount -t tmpfs none {_GROUPS}")
            for name in _CONTROLLERS:
                folder = _GROUPS / name.removeprefix("name=")
                self.shell(
                    f"mkdir {folder}; mount -t cgroup -o {'none,' * ('=' in name)}{name} none {folder}"
                )

    def _make_groups(self):
        """Below this process's own groups, whose limits therefore hold for the box too."""
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        for name in _CONTROLLERS:
            group = _GROUPS / name.removeprefix("name=") / own[name].lstrip("/") / self.folder.name
            group.mkdir()
            self._groups.append(group)
            for setting in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
                (group / setting).write_text((group.parent / setting).read_text())

    def _in_groups(self, command):
        joining = "".join(f"echo $$ > {group}/cgroup.procs; " for group in self._groups)
        return ["sh", "-ec", joining + 'exec "$@"', "-", *command] if joining else command


def inner(daemon):
    """The process that a daemon of the box runs there."""
    return wait_until(psutil.Process(daemon.process.pid).children, what=f"the child of {daemon.log_path}")[0]


def _remove_group(group):
    """A group can be removed only once the kernel has finished with its processes."""
    deadline = time.monotonic() + 30
    while group.exists():
        assert time.monotonic() < deadline, f"{group} is still in use"
        for folder, _, _ in group.walk(top_down=False):
            with suppress(OSError):
                folder.rmdir()
        time.sleep(0.05)
