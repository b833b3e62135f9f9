import os

import pytest

from asyncmr.worker import machine

GB = 2**30


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 256 * GB // 4096, "SC_PAGE_SIZE": 4096}.get)


V1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n"
CASES = {
    "no control groups": (None, {}, 64, 256 * GB),
    "no limits": ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 256 * GB),
    "part of a core": ("0::/\n", {"cpu.max": "250000 100000"}, 3, 256 * GB),
    "memory for fewer slots": ("0::/\n", {"cpu.max": "800000 100000", "memory.max": GB}, 2, GB),
    "too little for one": ("0::/\n", {"cpu.max": "1000 100000", "memory.max": 2**27}, 1, 2**27),
    "a parent's limit": (
        "0::/pod/box\n",
        {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "400000 100000", "pod/memory.max": 8 * GB},
        4,
        8 * GB,
    ),
    "an empty file": ("0::/\n", {"cpu.max": "", "memory.max": ""}, 64, 256 * GB),
    "version 1, its own group mounted": (
        V1,
        {
            "cpu/cpu.cfs_quota_us": 200000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 4 * GB,
        },
        2,
        4 * GB,
    ),
    "version 1, no limits": (
        V1,
        {
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
        },
        64,
        256 * GB,
    ),
}


@pytest.mark.parametrize(("groups", "files", "slots", "memory_bytes"), CASES.values(), ids=CASES)
def test_slots_and_memory_follow_the_control_groups(tmp_path, groups, files, slots, memory_bytes):
    contents = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, content in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert (machine.default_slots(tmp_path), machine.memory_bytes(tmp_path)) == (slots, memory_bytes)
