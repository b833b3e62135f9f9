"""`make test-fleet`: tests/deploy/on_compose.py, on the user's Docker engine or else on one of its own."""

import argparse
import os
import shutil
import subprocess
import sys

from tests.deploy import engine
from tests.fleet import ROOT


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--own-engine", action="store_true", help="do not look for a running engine")
    parser.add_argument("--outside", help=argparse.SUPPRESS)
    flags, others = parser.parse_known_args()
    pytest = [sys.executable, "-m", "pytest", "-v", "--timeout=1200", "tests/deploy/on_compose.py", *others]

    if flags.outside:
        assert flags.outside != os.readlink("/proc/self/ns/net"), "this is the machine's own network"
        with engine.own_engine() as env:
            return subprocess.call(pytest, cwd=ROOT, env=env)
    if not flags.own_engine and shutil.which("docker") and engine.answers(os.environ):
        return subprocess.call(pytest, cwd=ROOT)

    needs = ["root"] * (os.geteuid() != 0) + [name for name in engine.PROGRAMS if not shutil.which(name)]
    if needs:
        return (
            f"There is no Docker engine to use, and to start one this lacks: {', '.join(needs)}. "
            "On Debian: apt-get install docker.io iptables iproute2 debootstrap; Docker Compose; micromamba"
        )
    engine.download()
    again = [sys.executable, "-m", "tests.deploy", "--outside", os.readlink("/proc/self/ns/net"), *others]
    return subprocess.call(["unshare", "--net", "--mount", *again], cwd=ROOT)


sys.exit(main())
