"""Runs on an ssh host, which gets this text on standard input. It must work on any Python from 3.6 on.

It makes an environment with the client's asyncmr, unless the host has that one, and then becomes its `node`.
The environment is built under a lock and renamed into place, so hosts may share a home and runs may overlap.
Everything comes through the connection: the host needs no package index.
"""

import fcntl
import hashlib
import json
import os
import platform
import signal
import sys
from typing import Any

_REPLY_PREFIX = "asyncmr-says "
_SILENCE_SECONDS = 600
_PIECE_BYTES = 2**20


def _platform() -> Any:
    try:
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except Exception:  # Which one depends on the C library.
        glibc = ""
    return [sys.platform, platform.machine(), glibc]


def _receive(part: str, folder: str) -> None:
    import tarfile
    import tempfile

    print("\n" + _REPLY_PREFIX + json.dumps({"needs": part, "platform": _platform()}), flush=True)
    signal.alarm(_SILENCE_SECONDS)
    left = int(sys.stdin.buffer.readline() or sys.exit(1))
    with tempfile.TemporaryFile(dir=folder) as file:
        while left:
            signal.alarm(_SILENCE_SECONDS)
            left -= file.write(sys.stdin.buffer.read(min(left, _PIECE_BYTES)) or sys.exit(1))
        signal.alarm(0)
        file.seek(0)
        with tarfile.open(fileobj=file, mode="r|gz") as archive:
            archive.extractall(folder)


def _make_environment(wanted: Any, folder: str) -> None:
    """uv looks for the client's version of Python, and downloads one if it may."""
    import subprocess

    places = [os.environ.get("PATH", ""), os.path.expanduser("~/.local/bin"), wanted["python_folder"]]
    command = [folder + "/bin/uv", "venv", "--quiet", "--no-project", "--allow-existing", "--relocatable"]
    uv = subprocess.Popen(
        [*command, "--no-cache", "--python", wanted["python"], folder],
        env=dict(os.environ, PATH=os.pathsep.join(places)),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    said = uv.communicate()[1].decode(errors="replace").strip().splitlines()
    if uv.returncode:
        sys.exit(
            "\n".join(said[:5]) + f"\nIt has Python {platform.python_version()} and this run needs "
            f"{wanted['python']}, which uv could neither find nor download: put python{wanted['python']} on "
            "its PATH"
        )


def _install(wanted: Any, home: str) -> None:
    import shutil

    draft = home + ".new"
    for leftover in (draft, home):
        shutil.rmtree(leftover, ignore_errors=True)
    os.mkdir(draft)
    try:
        _receive("uv", draft)
        _make_environment(wanted, draft)
        _receive("packages", draft)
        os.sync()
        os.rename(draft, home)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def main() -> None:
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit("the installation was interrupted"))
    wanted = json.loads(sys.stdin.buffer.readline().decode() or sys.exit(1))
    # Hosts that share a home may differ in their systems.
    key = json.dumps([wanted["digest"], _platform(), os.path.realpath(sys.executable)])
    hosts = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "asyncmr/ssh")
    home = os.path.join(hosts, wanted["version"] + "-" + hashlib.sha256(key.encode()).hexdigest()[:16])
    python = home + "/bin/python"
    try:
        if not os.path.exists(python):
            os.makedirs(hosts, 0o700, exist_ok=True)
            with open(hosts + "/lock", "a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not os.path.exists(python):
                    _install(wanted, home)
        os.execv(python, [python, "-P", "-m", "asyncmr.launch.node"])
    except OSError as error:
        sys.exit(f"cannot install asyncmr in {hosts}: {error}")


if __name__ == "__main__":
    main()
