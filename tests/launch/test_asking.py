"""What `--on` makes of the user's words. tests/clusters runs it on the real systems."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest
from kubernetes_validate import utils as schemas

from asyncmr.launch import node
from asyncmr.launch.base import Wanted
from asyncmr.launch.gateway import Gateway
from asyncmr.launch.kubernetes.objects import Manifests
from asyncmr.launch.kubernetes.settings import PodSettings
from asyncmr.launch.slurm import Slurm
from asyncmr.launch.ssh.hosts import parse_hosts
from asyncmr.launch.ssh.packages import dependencies, uv_platform
from tests.fleet import WORKLOADS, output_lines
from tests.user import write


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--on mars", "ssh://HOST,HOST, slurm or kubernetes"),
        ("--on ssh://", "is not a host"),
        ("--on ssh://a,-oProxyCommand=x", "is not a host"),
        ("--on ssh://a;b", "is not a host"),
        ("--on ssh://$(x)@a", "is not a host"),
        ("--on ssh://a:70000", "is not a host"),
        ("--on ssh://a,a", "twice"),
        ("--on ssh://a --workers 2", "one worker on each"),
        ("--on ssh://a --on-option User", "a setting of ssh_config"),
        ("--on ssh://a --image x", "--image is for"),
        ("--on ssh://a --master b", "does not work with --master"),
        ("--on ssh://a --detach", "asyncmr up"),
        ("--on slurm --workers 0", "workers"),
        ("--on slurm --on-option wrap=x", "decides on sbatch's --wrap"),
        ("--on slurm --on-option=-p=x", "a long option"),
        ("--on kubernetes", "needs --image"),
        ("--on kubernetes --image x --on-option cpus=1", "no option 'cpus'"),
        ("--on kubernetes --image x --on-option namespace=--all", "takes a namespace"),
        ("--workers 2", "needs --on"),
    ],
)
def test_wrong_flags_are_refused_before_anything_starts(call, flags, said):
    write({"in": "a"})
    status, output = call("run", WORKLOADS / "wordcount.py", "in", "-o", "out", *flags.split())
    assert status == 2 and said in output


def test_a_jobs_own_parameters_win_over_the_flags(call):
    job = "def job(on='', workers=0, image=''): return mr.Job(map=lambda _: [(on + image, workers)])"
    write({"in": "a", "own.py": job})
    flags = "--on", "slurm", "--workers", 3, "--image", "!", "--sequential"
    assert call("run", "own.py", "in", "-o", "out", *flags)[0] == 0
    assert output_lines("out") == ["slurm!\t3"]


def test_hosts_come_after_the_end_of_the_options():
    hosts = parse_hosts("a,me@b.example:2222,ssh://[::1]")
    expected = [("--", "a"), ("-l", "me", "-p", "2222", "--", "b.example"), ("--", "::1")]
    assert [host.arguments for host in hosts] == expected


def test_slurms_script_hands_its_orders_over_unchanged(tmp_path, monkeypatch):
    python = tmp_path / "a 'python'"
    python.write_text("#!/bin/sh\ncat")
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    monkeypatch.setattr("asyncmr.launch.slurm.require_programs", lambda *_: None)
    slurm = Slurm(Wanted(name="n", on="slurm", workers=3, options=[("comment", "a; b")]), "token", print)
    orders = {"text": "$(false) `false` \\ \nEND\n'\""}
    assert json.loads(subprocess.check_output(["sh", "-c", slurm.script(orders)])) == orders
    assert {"--comment=a; b", "--array=1-3"} <= set(slurm.command)


def test_the_kubernetes_objects_fit_the_api_schema():
    wanted = Wanted(name="asyncmr-1", on="kubernetes", image="i", workers=2, gpus=1)
    made = Manifests(wanted, PodSettings.parse([("cpu", "2500m"), ("node-selector", "a=b,c=d")]))
    for each in (made.anchor(5), made.journal_claim(), made.secret("t"), made.service(), made.master(True)):
        schemas.validate(each, "1.30", strict=True)
    schemas.validate(workers := made.workers(), "1.30", strict=True)
    (container,) = workers["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"cpu": "2500m", "memory": "3Gi", "nvidia.com/gpu": "1"}


def test_hosts_get_what_asyncmr_needs_and_no_package_of_its_name():
    names = {each.name.lower() for each in dependencies()}
    assert {"pyarrow", "yarl", "obstore", "uv"} <= names and not {"asyncmr", "pytest"} & names
    assert uv_platform(("linux", "aarch64", "2.29")) == "aarch64-manylinux_2_28"
    assert uv_platform(("linux", "x86_64", "")) == "x86_64-unknown-linux-musl"


def test_a_copy_is_not_the_same_file(tmp_path):
    (tmp_path / "file").write_text("text")
    shutil.copy2(tmp_path / "file", tmp_path / "copy")
    os.symlink("file", tmp_path / "link")
    file, copy, link = (node.identity(f"{tmp_path}/{name}") for name in ("file", "copy", "link"))
    assert file == link != copy


async def test_the_gateway_leads_only_to_what_is_exposed():
    async def answer():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"CONNECT {address} HTTP/1.1\r\n\r\n".encode())
        try:
            return await reader.read()
        finally:
            writer.close()

    def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    async def no_detour(*_):
        return False

    gateway = Gateway("cluster", no_detour)
    async with (
        await asyncio.start_server(greet, "127.0.0.1") as server,
        gateway.listening("127.0.0.1") as port,
    ):
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert (await answer()).startswith(b"HTTP/1.1 403")
        gateway.exposed.add(address)
        assert (await answer()).endswith(b"\r\n\r\nhello")
