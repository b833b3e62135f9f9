"""Finding GPUs, and handing out slots and GPUs. The GPUs are declared ones: no real one is used."""

import asyncio

import pytest

from asyncmr.errors import UsageError
from asyncmr.wire.stages import StageSpec
from asyncmr.worker.resources import Allocator, find_gpus


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Installs a script of that name, as the only program on the path."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o700)

    return install


@pytest.mark.parametrize(
    ("visible", "declared", "found"),
    [
        (None, None, ("0", "1", "2")),
        (None, 1, ("0",)),
        (None, 0, ()),
        ("5, 3,5", None, ("5", "3")),
        ("5,3", 1, ("5",)),
        ("GPU-8932f937,-1,2", None, ("GPU-8932f937",)),
        ("", None, ()),
    ],
)
def test_the_variable_comes_before_nvidia_smi(nvidia_smi, monkeypatch, visible, declared, found):
    nvidia_smi(r"printf '0\n1\n2\n'")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_gpus(declared) == found


def test_a_machine_without_a_working_driver_has_no_gpus(nvidia_smi, caplog):
    assert find_gpus() == ()
    nvidia_smi("echo 0; exit 9")
    assert find_gpus() == ()
    assert "nvidia-smi failed" in caplog.text


def test_more_gpus_than_the_variable_allows_are_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4")
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES='4' allows 1"):
        find_gpus(2)


async def test_attempts_are_served_in_order_and_one_that_gives_up_lets_the_next_in():
    allocator, started, ending = Allocator(2, ["7"]), asyncio.Queue(), asyncio.Event()

    async def attempt(name, **needs):
        async with allocator.holding(StageSpec(name, 1, **needs), tuple) as share:
            started.put_nowait((name, share.slots, share.gpus))
            await ending.wait()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(attempt("first", gpus=1))
        cancelled = tasks.create_task(attempt("cancelled", cpus=2))
        tasks.create_task(attempt("narrow"))
        tasks.create_task(attempt("wide", cpus=2, gpus=1))
        assert await started.get() == ("first", (0,), ("7",))
        assert started.empty()
        cancelled.cancel()
        assert await started.get() == ("narrow", (1,), ())
        ending.set()
        assert await started.get() == ("wide", (0, 1), ("7",))
