"""A Docker engine for a machine that has none and reaches no registry.

It runs as root in a network and mount namespace that the caller has made, so its bridge and its
containers exist nowhere else. Its images are made from Debian's packages, conda-forge's Python and
PyPI's wheels.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from asyncmr.wire.messages import PYTHON_VERSION
from tests.fleet import ROOT, Daemon, wait_until

PROGRAMS = ("docker", "dockerd", "iptables", "ip", "unshare", "debootstrap", "micromamba")
CACHE = ROOT / "build/fleet"
BASE_IMAGE, S3_IMAGE = "asyncmr-base:local", "asyncmr-s3:local"
# Debian's own Python is too old. Wheels are chosen for the one that runs the tests.
_RELEASE, _PYTHON = "bookworm", PYTHON_VERSION
BASE_FILES = CACHE / f"base-{_PYTHON}.tar"


def _run(*arguments, **options):
    subprocess.run(list(map(str, arguments)), check=True, **options)


def download():
    """What the images need from the network, which the namespace does not have."""
    CACHE.mkdir(parents=True, exist_ok=True)
    if not BASE_FILES.exists():
        with tempfile.TemporaryDirectory() as root:
            _run("unshare", "--mount", "debootstrap", "--variant=minbase", "--include=wget", _RELEASE, root)
            python = ["--prefix", f"{root}/usr/local/python", "--relocate-prefix", "/usr/local/python"]
            python += ["--channel", "conda-forge", f"python={_PYTHON}"]
            _run("micromamba", "create", "--yes", "--quiet", "--always-copy", *python)
            for name in ("python", "python3"):
                Path(root, "usr/local/bin", name).symlink_to("/usr/local/python/bin/python")
            _run("tar", "-C", root, "--exclude=./var/cache/apt", "-cf", CACHE / "base.part", ".")
        (CACHE / "base.part").rename(BASE_FILES)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", CACHE / "wheels"]
    _run(*pip, "--python-version", _PYTHON, "--only-binary=:all:", f"{ROOT}[cloud]", "hatchling")


@contextmanager
def own_engine():
    """Gives the environment that reaches it, and that names its images."""
    _run("mount", "-t", "tmpfs", "tmpfs", "/run")
    _run("ip", "link", "set", "lo", "up")
    with tempfile.TemporaryDirectory(prefix="asyncmr-engine-") as name:
        folder = Path(name)
        (folder / "daemon.json").write_text("{}")
        env = {key: value for key, value in os.environ.items() if not key.startswith("DOCKER_")}
        env["DOCKER_HOST"] = f"unix://{folder}/socket"
        arguments = [
            "dockerd",
            f"--host={env['DOCKER_HOST']}",
            f"--config-file={folder}/daemon.json",
            f"--data-root={folder}/data",
            f"--exec-root={folder}/exec",
            f"--pidfile={folder}/pid",
            "--iptables=false",
            "--ip-masq=false",
        ]
        daemon = Daemon(arguments, folder / "log", env, start_new_session=True)
        try:
            daemon.wait_for_log("API listen on")
            wait_until(lambda: answers(env), what="the engine's first answer")
            yield env | _make_images(folder, env)
        finally:
            daemon.process.terminate()
            daemon.process.wait()
            subprocess.run(["umount", "--quiet", "--recursive", folder / "data"], check=False)


def answers(env):
    return subprocess.run(["docker", "info"], env=env, capture_output=True).returncode == 0


def _make_images(folder, env):
    def build(tag, context, steps):
        (context / "Dockerfile").write_text(f"FROM debian:local\n{steps}\n")
        _run("docker", "build", "--quiet", "--tag", tag, context, env=env)

    _run(
        "docker",
        "import",
        "--change",
        f"ENV PATH=/usr/local/bin:{os.defpath}:/usr/sbin",
        BASE_FILES,
        "debian:local",
        env=env,
    )
    build(BASE_IMAGE, CACHE / "wheels", "COPY . /wheels\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels")
    images = {"TEST_FLEET_BASE": BASE_IMAGE, "TEST_FLEET_S3_IMAGE": ""}
    if weed := shutil.which("weed"):
        (folder / "s3").mkdir()
        shutil.copy(weed, folder / "s3")
        build(S3_IMAGE, folder / "s3", "COPY weed /usr/bin/\nRUN mkdir /data")
        images["TEST_FLEET_S3_IMAGE"] = S3_IMAGE
    return images
