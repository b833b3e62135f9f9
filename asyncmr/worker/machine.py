"""What this machine, or the container on it, allows a worker."""

import errno
import math
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from asyncmr.wire.jobs import Settings

# What a slot takes beyond its budget: the interpreter, the libraries, one batch of Python objects.
SLOT_BASE_BYTES = 128 * 2**20
_WORKER_BYTES = 64 * 2**20


def default_slots(root: Path = Path("/")) -> int:
    """A slot for each core, as far as memory holds them at the default budget."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [words for words in _cgroup_values(root, "", "cpu.max") if words[0] != "max"]
    # Control groups v1 keep the quota and its period in two files.
    v1_quotas = _cgroup_values(root, "cpu", "cpu.cfs_quota_us")
    v1_periods = _cgroup_values(root, "cpu", "cpu.cfs_period_us")
    quotas += [
        quota + period for quota, period in zip(v1_quotas, v1_periods, strict=False) if quota != ["-1"]
    ]
    by_cpu = min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas)])
    return max(1, min(by_cpu, slots_in_memory(root)))


def slots_in_memory(root: Path = Path("/")) -> int:
    return max(0, memory_bytes(root) - _WORKER_BYTES) // (Settings().budget_bytes + SLOT_BASE_BYTES)


def memory_bytes(root: Path = Path("/")) -> int:
    limits = [
        *_cgroup_values(root, "", "memory.max"),
        *_cgroup_values(root, "memory", "memory.limit_in_bytes"),
    ]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for (limit,) in limits if limit != "max")])


def control_groups(root: Path = Path("/")) -> tuple[str, ...]:
    """The folders of this process's control group of version 2, and of those above it."""
    return tuple(str(folder) for folder in _cgroup_folders(root, "") if os.path.exists(folder / "memory.max"))


def used_memory_bytes() -> int:
    """The resident memory of this process and its descendants; 0 on a system without /proc."""
    return sum(map(resident_bytes, process_tree(os.getpid())))


def process_tree(pid: int) -> list[int]:
    """A process, and then its descendants."""
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for thread in Path(f"/proc/{parent}/task").iterdir():
                with suppress(OSError):
                    found += map(int, (thread / "children").read_text().split())
    return found


def resident_bytes(pid: int, shared: bool = True) -> int:
    """Without `shared`, this leaves out the pages of mapped files and of shared memory."""
    with suppress(OSError):
        _, pages, shared_pages, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        return (pages if shared else pages - shared_pages) * os.sysconf("SC_PAGE_SIZE")
    return 0


def free_disk_bytes(folder: str) -> int:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return 0


def address_towards(host: str, port: int) -> str:
    """This machine's address on its route to the master. Connecting a UDP socket sends nothing."""
    routes = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(routes, key=lambda route: route[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


def has_address(address: str) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address, 0))
        except OSError as error:
            return error.errno != errno.EADDRNOTAVAIL
    return True


def _cgroup_values(root: Path, controller: str, name: str) -> Iterator[list[str]]:
    for folder in _cgroup_folders(root, controller):
        with suppress(OSError):
            if words := (folder / name).read_text().split():
                yield words


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and each above it. Version 2 has no controller."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                for level in (Path(group), *Path(group).parents):
                    yield root / "sys/fs/cgroup" / controller / level.relative_to("/")
