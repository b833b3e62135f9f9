"""What requirements resolve to, and the environments on disk."""

import asyncio
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.api.job_plan import inputs_of, plan_of
from asyncmr.client.local_modules import as_shipped
from asyncmr.client.requirements.declared import from_file, from_job_file
from asyncmr.client.requirements.resolving import resolve, warn_of_other_versions
from asyncmr.client.shipping import Shipper
from asyncmr.wire.messages import pack
from asyncmr.worker.environments import folders
from asyncmr.worker.environments.building import environment_for
from asyncmr.worker.environments.uv import InstallFailed
from tests.packages.wheels import wheel
from tests.user import write

LOCAL = "--no-index\n--find-links wheels\n"


def resolved(text):
    write({"needs.txt": text})
    return resolve(from_file("needs.txt"))


def versions(packages):
    return {pin.name: pin.version for pin in packages.pins}


def test_installed_versions_are_preferred_and_asyncmr_is_left_out(wheels):
    wheel(wheels, "xxhash", version("xxhash"))
    wheel(wheels, "xxhash", "99.0")
    wheel(wheels, "asyncmr", "99.0")
    wheel(wheels, "plugin", "1.0", requires=["asyncmr", "xxhash"])
    assert versions(resolved(LOCAL + "plugin\nAsyncMR>=1")) == {"plugin": "1.0", "xxhash": version("xxhash")}


def test_the_resolved_versions_count_in_a_fingerprint(wheels):
    job, shipper = mr.Job(map=str.split), Shipper(None)
    plan = plan_of(job, inputs_of(job, "in"), mr.tsv(), "")

    def fingerprint(packages):
        return shipper.fingerprints(plan, shipper.pack(plan.program, [], packages))[0].digest

    first = fingerprint(resolved(LOCAL + "tiny==1.0"))
    assert first == fingerprint(resolved(LOCAL + "tiny<2"))
    assert first != fingerprint(resolved(LOCAL + "tiny==2.0"))
    wheel(wheels, "tiny", "1.0", "REBUILT = True", requires=["tinier"])
    assert first != fingerprint(resolved(LOCAL + "tiny==1.0"))


@pytest.mark.long
@pytest.mark.parametrize("way", ["file", "variable", "uv's variable", "address"])
async def test_a_login_is_used_but_is_not_kept_or_shown(index, way, monkeypatch):
    monkeypatch.setenv("PASSWORD", "open-sesame")
    if way == "uv's variable":
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    text = {
        "file": f"--extra-index-url {index.url}\ntinier",
        "variable": f"--extra-index-url {index.url.replace('open-sesame', '${PASSWORD}')}\ntinier",
        "uv's variable": "tinier",
        "address": f"tinier @ {index.url}/tinier-1.0-py3-none-any.whl",
    }
    packages = resolved(text[way])
    assert b"open-sesame" not in pack(packages.without_logins()) + repr(packages).encode()
    monkeypatch.delenv("PASSWORD")
    monkeypatch.delenv("UV_DEFAULT_INDEX", raising=False)
    index.refuses_downloads = True
    with pytest.raises(InstallFailed, match="403") as caught:
        await environment_for(packages)
    assert "open-sesame" not in str(caught.value)
    index.refuses_downloads = False
    assert Path((await environment_for(packages)).site_packages, "tinier").is_dir()


def test_a_job_file_travels_without_the_logins_of_its_block():
    source = b'# /// script\r\n# dependencies = ["a @ https://me:pw@host/a?key=pw"]\r\n# ///\r\n\xc3\xa9'
    assert as_shipped(source) == source.replace(b"me:pw@", b"").replace(b"?key=pw", b"")
    assert from_job_file(Path("job.py"), source).text == "a @ https://me:pw@host/a?key=pw"


@pytest.mark.long
async def test_a_block_may_name_a_wheel_as_a_source(wheels, here):
    source = b"""# /// script
# dependencies = ["tinier", "absent; sys_platform == 'win32'", "asyncmr"]
# [tool.uv.sources]
# tinier = { path = "wheels/tinier-1.0-py3-none-any.whl" }
# absent = { path = "wheels/absent-1.0-py3-none-any.whl" }
# asyncmr = { path = "../nowhere", editable = true }
# ///"""
    wheel(wheels, "absent", "1.0")
    environment = await environment_for(resolve(from_job_file(here / "job.py", source)))
    assert {"tinier"} == {"tinier", "absent"}.intersection(os.listdir(environment.site_packages))


def test_a_source_wins_over_another_copy_that_is_installed(wheels, here):
    path = wheel(wheels, "xxhash", "99.0")
    source = f"""# /// script
# dependencies = ["xxhash"]
# tool.uv.sources.xxhash = {{ path = "wheels/{path.name}" }}
# ///"""
    (pin,) = resolve(from_job_file(here / "job.py", source.encode())).pins
    assert path.name in pin.line


def test_a_folder_of_wheels_in_a_block_is_found_beside_the_job_file(wheels, here, monkeypatch):
    source = b"""# /// script
# dependencies = ["tinier"]
# tool.uv.index = [{ url = "wheels", format = "flat" }]
# ///"""
    monkeypatch.chdir(wheels)
    assert [pin.name for pin in resolve(from_job_file(here / "job.py", source)).pins] == ["tinier"]


@pytest.mark.long
async def test_a_failed_install_names_a_folder_of_wheels_that_only_the_client_has(wheels):
    write({"needs.txt": "--no-index\n--find-links wheels\ntinier"})
    packages = resolve(from_file("needs.txt"))
    wheels.rename("elsewhere")
    with pytest.raises(InstallFailed, match=r"This machine has no \S+/wheels, and wheels do not travel"):
        await environment_for(packages)


def test_a_folder_is_refused_as_a_requirement(wheels):
    write({"own/pyproject.toml": '[project]\nname = "own"\nversion = "1"'})
    with pytest.raises(mr.UsageError, match="is a folder"):
        resolved("-e ./own")


def test_a_script_is_told_that_its_tasks_get_another_version(wheels, caplog):
    wheel(wheels, "xxhash", "99.0")
    packages = resolved(LOCAL + "xxhash==99.0")
    warn_of_other_versions(packages, ["json"])
    assert not caplog.text and "xxhash" in sys.modules
    warn_of_other_versions(packages, ["xxhash"])
    assert f"has xxhash {version('xxhash')}, and its tasks get 99.0" in caplog.text


@pytest.mark.parametrize("limit", ["MAX_ENVIRONMENTS", "MAX_TOTAL_BYTES"])
async def test_the_least_recently_used_environments_go_unless_they_are_in_use(tmp_path, limit, monkeypatch):
    def digest(name):
        return name.encode().hex().ljust(32, "0")

    async def make(name, used_at):
        environment = await folders.Environment.hold(digest(name))
        write({"venv/file": "x"}, environment.folder)
        if used_at:
            environment.mark_whole()
            os.utime(environment.folder / "ready", (used_at, used_at))
        return environment

    monkeypatch.setattr(folders, limit, 3)
    held = await asyncio.gather(make("oldest", 1), make("being-built", None))
    for name, used_at in {"old": 2, "new": 3, "newest": 4, "abandoned": None}.items():
        await make(name, used_at)
    write({"shop.users": "not ours", "shop/orders": "not ours"}, folders.root())
    folders.trim()
    left = {path.name.removesuffix(".users") for path in folders.root().iterdir()}
    assert left == {"shop", digest("new"), digest("newest"), *(each.folder.name for each in held)}
