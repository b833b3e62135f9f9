"""Digests of the software that this process runs. They are the same wherever it is installed."""

import os
import sys
from contextlib import suppress
from functools import cache

from xxhash import xxh3_64

from asyncmr.process.tracebacks import PACKAGE_FOLDER


@cache
def own_digest() -> str:
    """Of asyncmr's source, since a checkout changes while its version number stays."""
    digest = xxh3_64()
    for folder, subfolders, names in os.walk(PACKAGE_FOLDER):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                digest.update(name.encode() + file.read())
    return digest.hexdigest()


def packages_digest() -> str:
    """Of the versions of the installed packages. An editable one counts as the user's own modules do."""
    folders = [folder for folder in sys.path if folder.endswith("-packages") or "PYTHONPATH" in os.environ]
    versions = []
    for folder in dict.fromkeys(folders):
        with suppress(OSError):
            versions += _versions_in(folder, os.stat(folder).st_mtime_ns)
    return xxh3_64(ascii(sorted(set(versions))).encode()).hexdigest()


@cache
def _versions_in(folder: str, _changed_at: int) -> list[str]:
    names = [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    return [name + _contents(f"{folder}/{name}") for name in names]


def _contents(metadata: str) -> str:
    """A package from a repository or a folder may change under one version, so its files' checksums count."""
    if not os.path.exists(f"{metadata}/direct_url.json"):
        return ""
    with open(f"{metadata}/RECORD", errors="replace") as record:
        # The others hold the paths of this installation.
        lines = [line for line in record if not line.startswith(("..", "__editable__")) and "=" in line]
    return "".join(sorted(line for line in lines if ".dist-info/" not in line and ".pth," not in line))
