"""Builds `deploy/Dockerfile` and a pause image with a Docker engine in a box, since nothing can be pulled."""

import hashlib
import shutil

from asyncmr.wire.messages import PYTHON_VERSION
from tests.clusters.box import SYSTEM_PATH, Box
from tests.deploy import engine
from tests.fleet import ROOT, wait_until

IMAGE, PAUSE_IMAGE = "localhost/asyncmr:test", "localhost/pause:test"
PROGRAMS = ("dockerd", "docker", "debootstrap")
_CACHE = ROOT / "build/clusters"


def archive():
    """The file of both images, which is kept until the source changes."""
    sources = [ROOT / "pyproject.toml", ROOT / "deploy/Dockerfile", *sorted(ROOT.glob("asyncmr/**/*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    path = _CACHE / f"images-{PYTHON_VERSION}-{digest}.tar"
    if not path.exists():
        engine.download()
        _CACHE.mkdir(parents=True, exist_ok=True)
        for old in _CACHE.glob("images-*"):
            old.unlink()
        with Box(control_groups=True) as box:
            _build(box)
            shutil.move(box.folder / "images.tar", path)
    return path


def _build(box):
    def docker(*arguments, input=""):
        box.run("docker", *arguments, input=input, timeout=900)

    flags = [f"--data-root={box.folder}/docker", "--iptables=false", "--bridge=none", "--oom-score-adjust=0"]
    box.start("dockerd", "dockerd", *flags)
    wait_until(lambda: box.run("docker", "info", check=False).returncode == 0, what="dockerd")
    docker("import", f"--change=ENV PATH=/usr/local/bin:{SYSTEM_PATH}", engine.BASE_FILES, "system")
    steps = "FROM system\nCOPY . /wheels\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels\n"
    # The usual base has the system's certificates, without which an S3 client does not start.
    steps += "ENV SSL_CERT_FILE=/usr/local/python/ssl/cacert.pem\n"
    docker("build", "--tag=base", "--file=-", engine.CACHE / "wheels", input=steps)
    recipe = f"--file={ROOT}/deploy/Dockerfile"
    docker("build", "--network=none", "--build-arg=BASE=base", recipe, f"--tag={IMAGE}", ROOT)
    # catatonit is static, and reaps orphans as the usual pause program does.
    box.shell("mkdir pause; cp -L /usr/bin/catatonit pause/")
    steps = 'FROM scratch\nCOPY catatonit /\nUSER 65535\nENTRYPOINT ["/catatonit", "-P"]\n'
    docker("build", f"--tag={PAUSE_IMAGE}", "--file=-", "pause", input=steps)
    docker("save", "--output=images.tar", IMAGE, PAUSE_IMAGE)
