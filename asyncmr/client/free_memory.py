"""How much more memory this process can take."""

import os
import re
import resource
from contextlib import suppress
from pathlib import Path

from asyncmr.worker import machine, memory


def free_memory_bytes() -> int:
    """The least that the machine, a container's limit and `ulimit` leave."""
    amounts = [machine.memory_bytes() - machine.resident_bytes(os.getpid())]
    if room := memory.least_room(machine.control_groups()):
        amounts.append(room.spare_bytes)
    if available := _size_in("/proc/meminfo", "MemAvailable"):
        amounts.append(available)
    for kind, usage in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit_bytes := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            amounts.append(limit_bytes - _size_in("/proc/self/status", usage))
    return max(0, min(amounts))


def _size_in(path: str, name: str) -> int:
    """0 on a system without /proc."""
    with suppress(OSError):
        if line := re.search(rf"^{name}:\s*(\d+) kB", Path(path).read_text(), re.MULTILINE):
            return int(line[1]) * 1024
    return 0
